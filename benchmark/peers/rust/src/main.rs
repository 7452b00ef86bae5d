//! Times a Rust tokenizer, called directly: `peers ENGINE TOKENIZER_JSON WORK_FILE`. See ../engines.ts.

use std::{collections::BTreeMap, env, fs, path::Path, time::Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(serde::Deserialize)]
struct Work {
    name: String,
    texts: Vec<String>,
    calls: Vec<(usize, usize)>,
}

fn time(work_file: &str, mut count: impl FnMut(&str) -> Result<usize>) -> Result<()> {
    let mut results = BTreeMap::new();
    for work in serde_json::from_slice::<Vec<Work>>(&fs::read(work_file)?)? {
        let (mut seconds, mut tokens) = (0.0, 0);
        for (from, to) in work.calls {
            let text = work.texts[from..to].concat();
            let start = Instant::now();
            tokens += count(&text)?;
            seconds += start.elapsed().as_secs_f64();
        }
        results.insert(work.name, serde_json::json!({ "seconds": seconds, "tokens": tokens }));
    }
    println!("{}", serde_json::to_string(&results)?);
    Ok(())
}

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tokenizers", file, work] => {
            let tokenizer = tokenizers::from_file(file)?;
            let options = tokenizers::EncodeOptions::no_specials().without_padding().without_truncation();
            let mut ids = Vec::new();
            time(work, |text| {
                ids.clear();
                tokenizer.encode_into(text, &options, &mut ids).map(|()| ids.len())
            })
        }
        [engine @ ("fastokens" | "fastokens-cached"), file, work] => {
            let mut tokenizer = fastokens::Tokenizer::from_file(Path::new(file))?;
            if engine == "fastokens-cached" {
                tokenizer.enable_segment_cache(256 << 20);
            }
            time(work, |text| Ok(tokenizer.encode(text)?.len()))
        }
        _ => Err("usage: peers tokenizers|fastokens|fastokens-cached TOKENIZER_JSON WORK_FILE".into()),
    }
}
