//! `tokenizer.json`, as transformers reads it.

use serde_json::{Map, Value, json};

use super::pipeline::{Merging, Pipeline, check_id, invalid};
use crate::Result;

/// Settings that shape a model's input tensors, and never the tokens of a text.
const IGNORED: [&str; 3] = ["truncation", "padding", "post_processor"];

/// The pipeline and its fingerprint, which does not depend on the file's spacing or key order.
pub fn load(file: &str, added: &str) -> Result<(Pipeline, [u8; 32])> {
    let mut document: Value = serde_json::from_str(file).map_err(|error| invalid(format!("invalid JSON: {error}")))?;
    let Some(settings) = document.as_object_mut().filter(|root| root.get("model").is_some_and(Value::is_object)) else {
        return Err(invalid("this is not a tokenizer.json, since it has no \"model\""));
    };
    settings.retain(|name, _| !IGNORED.contains(&name.as_str()));
    if let Value::Array(tokens) = settings.entry("added_tokens").or_insert(json!([])) {
        declare(tokens, serde_json::from_str(added).map_err(invalid)?);
    }

    let model = &document["model"];
    let ids = model["vocab"].as_object().into_iter().flat_map(Map::values);
    check_id(ids.filter_map(Value::as_u64).max().unwrap_or(0))?;
    let merging = merging(model);
    let fingerprint = blake3::hash(&serde_json::to_vec(&document).map_err(invalid)?).into();

    tokenizers::canonicalize_value(&mut document).map_err(invalid)?;
    let canonical = serde_json::to_string(&document).map_err(invalid)?;
    drop(document);
    Ok((Pipeline::new(tokenizers::from_json(&canonical).map_err(invalid)?, merging)?, fingerprint))
}

fn merging(model: &Value) -> Merging {
    let is_set = |name| model[name].as_str().is_some_and(|affix| !affix.is_empty());
    if model["type"] != "BPE" || is_set("continuing_subword_prefix") || is_set("end_of_word_suffix") {
        Merging::Other
    } else if model["byte_fallback"] == true && model["ignore_merges"] != true {
        Merging::ByteFallback
    } else {
        Merging::Plain
    }
}

/// Adds the tokens that only `tokenizer_config.json` lists, and lets its flags win for the others.
fn declare(tokens: &mut Vec<Value>, declared: Vec<Map<String, Value>>) {
    let positions: ahash::AHashMap<String, usize> =
        tokens.iter().enumerate().map(|(at, token)| (token["content"].to_string(), at)).collect();
    for token in declared {
        let known = token.get("content").and_then(|content| positions.get(&content.to_string()));
        let at = known.copied().unwrap_or_else(|| {
            let special = token.get("special") == Some(&Value::Bool(true));
            tokens.push(json!({
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": !special, "special": special,
            }));
            tokens.len() - 1
        });
        if let Some(fields) = tokens[at].as_object_mut() {
            fields.extend(token);
        }
    }
}
