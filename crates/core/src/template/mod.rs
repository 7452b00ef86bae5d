//! Chat templates, rendered as transformers' Jinja environment renders them.

mod context;
mod json;

use minijinja::{Environment, ErrorKind, Value, syntax::SyntaxConfig};

use crate::{Error, Result};

const NAME: &str = "chat template";

/// A compiled chat template, usable from several threads at once.
pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let invalid = |error: minijinja::Error| Error::InvalidTemplate(error.to_string());
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(invalid)?);
        environment.set_fuel(Some(200_000_000));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", json::tojson);
        environment.add_function("raise_exception", |message: String| -> std::result::Result<Value, _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: &str| jiff::Zoned::now().strftime(format).to_string());
        environment.add_template_owned(NAME, source.to_owned()).map_err(invalid)?;
        Ok(Self { environment })
    }

    /// Renders a JSON object of the template's variables: `messages`, `tools`, `add_generation_prompt` and so on.
    pub fn render(&self, context: &str) -> Result<String> {
        let context = context::parse(context)?;
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(context));
        rendered.map_err(|error| Error::Render(error.to_string()))
    }
}
