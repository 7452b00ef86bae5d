use std::sync::Arc;

use cachemeter_core::template::{self as core, Effort, Piece};
use napi::bindgen_prelude::{AsyncTask, Env, Result, Task};
use napi_derive::napi;

use crate::guard::guard;
use crate::milliseconds;

/// The text of whatever stands in for the history in a window.
#[napi]
pub const STAND_IN: &str = core::STAND_IN;

/// What an engine does to its messages before the template sees them.
#[napi(object)]
pub struct TemplateDialect {
    pub content_as_list: bool,
    pub reasoning_as_thinking: bool,
    pub image_tokens: u32,
    pub audio_tokens: u32,
    pub file_tokens: u32,
}

#[napi]
pub struct ChatTemplate {
    pub(crate) inner: Arc<core::ChatTemplate>,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl ChatTemplate {
    #[napi(constructor)]
    pub fn new(source: String, dialect: Option<TemplateDialect>) -> Result<Self> {
        let dialect = dialect.map_or_else(core::Dialect::default, |dialect| core::Dialect {
            content_as_list: dialect.content_as_list,
            reasoning_as_thinking: dialect.reasoning_as_thinking,
            media_tokens: [dialect.image_tokens, dialect.audio_tokens, dialect.file_tokens],
        });
        Ok(Self { inner: Arc::new(guard(|| core::ChatTemplate::new(&source, dialect))?) })
    }

    /// Renders a JSON object of the template's variables.
    #[napi]
    pub fn render(&self, context: String) -> Result<String> {
        guard(|| self.inner.render(&context))
    }

    /// Renders messages as an engine is sent them, on the thread pool. Media are left out of the text.
    #[napi(ts_return_type = "Promise<string>")]
    pub fn render_request(&self, request: &[u8], now: f64) -> AsyncTask<Render> {
        AsyncTask::new(Render { template: Arc::clone(&self.inner), request: request.into(), now: milliseconds(now) })
    }
}

pub struct Render {
    template: Arc<core::ChatTemplate>,
    request: Vec<u8>,
    now: i64,
}

impl Task for Render {
    type Output = String;
    type JsValue = String;

    fn compute(&mut self) -> Result<String> {
        let rendered = guard(|| self.template.render_request(&self.request, self.now, Effort::Full))?;
        Ok(core::pieces(&rendered.text).map(|piece| if let Piece::Text(text) = piece { text } else { "" }).collect())
    }

    fn resolve(&mut self, _: Env, text: String) -> Result<String> {
        Ok(text)
    }
}
