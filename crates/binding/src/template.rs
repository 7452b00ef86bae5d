use std::sync::Arc;

use cachemeter_core::template as core;
use napi::Result;
use napi_derive::napi;

use crate::guard::guard;

#[napi]
pub struct ChatTemplate {
    pub(crate) inner: Arc<core::ChatTemplate>,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl ChatTemplate {
    #[napi(constructor)]
    pub fn new(source: String) -> Result<Self> {
        Ok(Self { inner: Arc::new(guard(|| core::ChatTemplate::new(&source))?) })
    }

    /// Renders a JSON object of the template's variables.
    #[napi]
    pub fn render(&self, context: String) -> Result<String> {
        guard(|| self.inner.render(&context))
    }
}
