use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs core code and turns its failure, or its panic, into an error whose message is `code: text`.
///
/// napi's own `catch_unwind` does not cover a task's `compute`, where a panic would end the process.
pub fn guard<T>(job: impl FnOnce() -> cachemeter_core::Result<T>) -> napi::Result<T> {
    match catch_unwind(AssertUnwindSafe(job)) {
        Ok(result) => result.map_err(|error| napi::Error::from_reason(format!("{}: {error}", error.code()))),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            Err(napi::Error::from_reason(format!("internal: native code panicked: {}", text.unwrap_or("no message"))))
        }
    }
}
