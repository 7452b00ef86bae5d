/// Everything that can go wrong in this crate.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the tokenizer cannot be loaded: {0}")]
    InvalidTokenizer(String),
    #[error("the text cannot be tokenized: {0}")]
    Tokenize(String),
    #[error("the chat template cannot be compiled: {0}")]
    InvalidTemplate(String),
    #[error("the chat template refused the request: {0}")]
    Render(String),
    #[error("the chat template refused the request: it takes too much work to render")]
    OutOfFuel,
    #[error("invalid JSON: {0}")]
    InvalidJson(String),
    #[error("JSON is nested more than {0} deep")]
    TooDeep(usize),
    #[error("the prompt is longer than {0} tokens")]
    TooManyTokens(usize),
    #[error("invalid argument: {0}")]
    InvalidArgument(&'static str),
}

impl Error {
    /// A stable name that callers can branch on.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidTokenizer(_) => "invalid_tokenizer",
            Self::Tokenize(_) => "tokenize_failed",
            Self::InvalidTemplate(_) => "invalid_template",
            Self::Render(_) | Self::OutOfFuel => "template_refused",
            Self::InvalidJson(_) => "invalid_json",
            Self::TooDeep(_) | Self::TooManyTokens(_) => "limit_exceeded",
            Self::InvalidArgument(_) => "internal",
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;
