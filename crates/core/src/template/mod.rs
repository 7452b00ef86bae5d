//! Chat templates, rendered as transformers' Jinja environment renders them.

mod context;
mod json;
mod media;
mod methods;
mod python;
mod source;

use std::sync::Arc;

use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig};
use parking_lot::Mutex;

use crate::{Error, Key, Result};
pub use context::Dialect;
pub use media::{Piece, pieces};

const NAME: &str = "chat template";
/// The text of whatever stands in for the history in a window.
pub const STAND_IN: &str = "cachemeter0stand0in";

/// A render may take this many steps, and so many more for each byte of its context. A step is one instruction or 64
/// bytes of text. The allowance is generous, since some templates compare every message with every other.
const BASE_FUEL: u64 = 1_000_000;
const FUEL_PER_BYTE: u64 = 50;
const MAX_FUEL: u64 = 100_000_000;
/// About a millisecond.
const BRIEF_FUEL: u64 = 30_000;
/// What is rendered may be this long, and so many times as long again as its context.
const BASE_OUTPUT_BYTES: usize = 1 << 20;
const MAX_GROWTH: usize = 8;

/// How much work a render may take before it fails with [`Error::OutOfFuel`].
#[derive(Clone, Copy)]
pub enum Effort {
    /// What an event loop can spare.
    Brief,
    Full,
}

pub struct Rendered {
    pub text: String,
    /// A digest of each date and time that the template was given.
    pub clock: Key,
}

/// What a template passed to `raise_exception`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Raised(String);

/// A compiled chat template, usable from several threads at once.
///
/// ```
/// use cachemeter_core::template::{ChatTemplate, Dialect};
///
/// let source = "{% for m in messages %}<{{ m.role }}>{{ m.content.strip() }}{% endfor %}";
/// let template = ChatTemplate::new(source, Dialect::default())?;
/// assert_eq!(template.render(r#"{"messages": [{"role": "user", "content": " Hi "}]}"#)?, "<user>Hi");
/// # Ok::<(), cachemeter_core::Error>(())
/// ```
pub struct ChatTemplate {
    environment: Environment<'static>,
    dialect: Dialect,
}

impl ChatTemplate {
    pub fn new(source: &str, dialect: Dialect) -> Result<Self> {
        let invalid = |error: minijinja::Error| Error::InvalidTemplate(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        environment.set_unknown_method_callback(methods::call);
        python::install(&mut environment);
        environment.add_filter("tojson", json::tojson);
        environment.add_function("raise_exception", |message: Value| -> std::result::Result<Value, _> {
            Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Raised(message.to_string())))
        });
        environment.add_template_owned(NAME, source::prepare(source)).map_err(invalid)?;
        Ok(Self { environment, dialect })
    }

    /// Renders a JSON object of the template's variables: `messages`, `tools`, `add_generation_prompt` and so on.
    pub fn render(&self, context: &str) -> Result<String> {
        let variables = context::parse(context.as_bytes(), None)?;
        Ok(self.run(variables, context.len(), jiff::Timestamp::now().as_millisecond(), Effort::Full)?.text)
    }

    /// Like [`Self::render`], for messages as an engine is sent them. `now` is in epoch milliseconds.
    pub fn render_request(&self, request: &[u8], now: i64, effort: Effort) -> Result<Rendered> {
        let variables = context::parse(request, Some(&self.dialect))?;
        let continued = context::continued_text(&variables);
        let mut rendered = self.run(variables, request.len(), now, effort)?;
        if let Some(last) = continued {
            // As transformers does: whatever closes the last message is cut off.
            let start = rendered.text.rfind(last.trim()).ok_or(Error::Render("it drops the last message".into()))?;
            let whole = last.trim_start();
            let kept = if rendered.text[start..].starts_with(whole) { whole } else { last.trim() };
            rendered.text.truncate(start + kept.len());
        }
        Ok(rendered)
    }

    fn run(&self, mut variables: context::Variables, bytes: usize, now: i64, effort: Effort) -> Result<Rendered> {
        let told = Arc::new(Mutex::new(Vec::new()));
        variables.push(("strftime_now".into(), clock(now, Arc::clone(&told))));
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(match effort {
            Effort::Brief => BRIEF_FUEL,
            Effort::Full => MAX_FUEL.min(BASE_FUEL + FUEL_PER_BYTE * bytes as u64),
        }));
        let render = |template: minijinja::Template| template.render(Value::from_pairs(variables));
        let text = environment.get_template(NAME).and_then(render).map_err(|error| refusal(&error))?;
        if text.len() > BASE_OUTPUT_BYTES + MAX_GROWTH * bytes {
            return Err(Error::Render("what it renders is far longer than the request".into()));
        }
        let told = told.lock();
        let clock = if told.is_empty() { Key::default() } else { blake3::hash(told.join("\0").as_bytes()).into() };
        Ok(Rendered { text, clock })
    }
}

/// `strftime_now`, in local time, which notes each different answer.
fn clock(now: i64, told: Arc<Mutex<Vec<String>>>) -> Value {
    Value::from_function(move |format: &str| {
        let time = jiff::Timestamp::from_millisecond(now).map(|time| time.to_zoned(jiff::tz::TimeZone::system()));
        let text = time
            .and_then(|time| jiff::fmt::strtime::format(format, &time))
            .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
        let mut told = told.lock();
        if told.last() != Some(&text) {
            told.push(text.clone());
        }
        Ok::<_, minijinja::Error>(text)
    })
}

fn refusal(error: &minijinja::Error) -> Error {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    match causes.find_map(|cause| cause.downcast_ref::<Raised>()) {
        Some(raised) => Error::Render(raised.to_string()),
        None if error.kind() == ErrorKind::OutOfFuel => Error::OutOfFuel,
        None => Error::Render(error.to_string()),
    }
}
