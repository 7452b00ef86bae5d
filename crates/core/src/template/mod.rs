//! Chat templates, rendered as transformers' Jinja environment renders them.

mod context;
mod json;
mod methods;
mod python;
mod source;

use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig};

use crate::{Error, Result};

const NAME: &str = "chat template";

/// A render may take this many steps, and so many more for each byte of its context. A step is one instruction or 64
/// bytes of text. The allowance is generous, since some templates compare every message with every other.
const BASE_FUEL: u64 = 5_000_000;
const FUEL_PER_BYTE: u64 = 50;
const MAX_FUEL: u64 = 100_000_000;

/// What a template passed to `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

/// A compiled chat template, usable from several threads at once.
///
/// ```
/// use cachemeter_core::template::ChatTemplate;
///
/// let template = ChatTemplate::new("{% for m in messages %}<{{ m.role }}>{{ m.content.strip() }}{% endfor %}")?;
/// assert_eq!(template.render(r#"{"messages": [{"role": "user", "content": " Hi "}]}"#)?, "<user>Hi");
/// # Ok::<(), cachemeter_core::Error>(())
/// ```
pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let invalid = |error: minijinja::Error| Error::InvalidTemplate(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        environment.set_unknown_method_callback(methods::call);
        python::install(&mut environment);
        environment.add_filter("tojson", json::tojson);
        environment.add_function("raise_exception", |message: Value| -> std::result::Result<Value, _> {
            Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Raised(message.to_string())))
        });
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now())
                .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        environment.add_template_owned(NAME, source::prepare(source)).map_err(invalid)?;
        Ok(Self { environment })
    }

    /// Renders a JSON object of the template's variables: `messages`, `tools`, `add_generation_prompt` and so on.
    pub fn render(&self, context: &str) -> Result<String> {
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(MAX_FUEL.min(BASE_FUEL + FUEL_PER_BYTE * context.len() as u64)));
        let context = context::parse(context)?;
        environment.get_template(NAME).and_then(|template| template.render(context)).map_err(|error| refusal(&error))
    }
}

fn refusal(error: &minijinja::Error) -> Error {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    Error::Render(match causes.find_map(|cause| cause.downcast_ref::<Raised>()) {
        Some(raised) => raised.to_string(),
        None if error.kind() == ErrorKind::OutOfFuel => "it takes too much work to render".to_owned(),
        None => error.to_string(),
    })
}
