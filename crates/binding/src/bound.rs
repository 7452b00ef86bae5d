//! Functions that carry their own state, for the calls that every request makes.
//!
//! napi unwraps, type-checks and registers each class instance that a call touches, `this` included. That is 470 ns
//! apiece with warm caches, and more than the work of most of these calls.

use napi::bindgen_prelude::{Env, Function, FunctionCallContext, JsValue, Result, Unknown};
use napi::sys::napi_value;

/// Its signature is given to TypeScript by the method that returns it.
pub type Bound<'env> = Function<'env, (), napi_value>;

pub fn bind<'env>(
    env: &'env Env,
    name: &str,
    function: impl for<'call> Fn(&'call FunctionCallContext) -> Result<Unknown<'call>> + 'static,
) -> Result<Bound<'env>> {
    env.create_function_from_closure(name, move |call| Ok(function(&call)?.raw()))
}
