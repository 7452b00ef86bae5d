#![expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]

use std::sync::Arc;

use cachemeter_core::log;
use napi::bindgen_prelude::{AsyncTask, Buffer, Env, Float64Array, Result, Task, Uint8ArraySlice, Uint32Array};
use napi_derive::napi;
use zstd::stream::raw::{Decoder, Operation};

use crate::guard::guard;
use crate::number;

/// Picks named fields from JSON Lines.
#[napi]
pub struct LinePicker(Arc<log::Picker>);

/// See `Batch` in the core crate.
#[napi(object)]
pub struct PickedLines {
    pub rows: Float64Array,
    pub strings: String,
    pub shapes: Vec<String>,
    pub line_feeds: u32,
    pub skipped: u32,
}

#[napi]
impl LinePicker {
    #[napi(constructor)]
    pub fn new(fields: String, keywords: Vec<String>, checksums: bool) -> Result<Self> {
        guard(|| log::Picker::new(&fields, &keywords, checksums)).map(|picker| Self(Arc::new(picker)))
    }

    /// Runs on the thread pool. `block` must not be written to until it is done.
    #[napi(ts_return_type = "Promise<PickedLines>")]
    pub fn pick(&self, block: Buffer) -> AsyncTask<Pick> {
        AsyncTask::new(Pick { picker: Arc::clone(&self.0), block })
    }
}

pub struct Pick {
    picker: Arc<log::Picker>,
    block: Buffer,
}

impl Task for Pick {
    type Output = log::Batch;
    type JsValue = PickedLines;

    fn compute(&mut self) -> Result<log::Batch> {
        guard(|| Ok(self.picker.pick(&self.block)))
    }

    fn resolve(&mut self, _: Env, batch: log::Batch) -> Result<PickedLines> {
        let log::Batch { rows, strings, shapes, line_feeds, skipped } = batch;
        Ok(PickedLines { rows: rows.into(), strings, shapes, line_feeds, skipped })
    }
}

/// Numbers ids from 0 in the order in which they first come, outside V8's heap.
#[napi]
#[derive(Default)]
pub struct IdTable(log::Ids);

#[napi]
impl IdTable {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Each id is a line of `names` and an equal share of `counts`. Null if `names` has not `count` lines.
    #[napi]
    pub fn numbers_of(&mut self, names: String, counts: &[f64], count: u32) -> Option<Uint32Array> {
        let names: Vec<&str> = names.split('\n').collect();
        if names.len() != count as usize || counts.len() < names.len() {
            return None;
        }
        let shares = counts.chunks_exact(counts.len() / names.len());
        let numbers = names.iter().zip(shares).map(|(name, counts)| {
            let counts = if counts.iter().all(|&one| one == 0.0) { &[] } else { counts };
            self.0.number_of([name.as_bytes(), bytemuck::cast_slice(counts)])
        });
        Some(numbers.collect::<Vec<u32>>().into())
    }

    /// Frees the memory now.
    #[napi]
    pub fn clear(&mut self) {
        self.0 = log::Ids::default();
    }
}

/// The indexes of `times` in rising order. Equal times keep their order.
#[napi]
pub fn sort_order(times: &[f64]) -> Uint32Array {
    log::sort_order(times).into()
}

/// Node has no Zstandard before version 22.15.
#[napi]
pub struct ZstdDecoder(Option<Decoder<'static>>);

#[napi(object)]
pub struct ZstdProgress {
    pub read: f64,
    pub written: f64,
    /// Whether the data may end here.
    pub frame_ended: bool,
}

#[napi]
impl ZstdDecoder {
    #[napi(constructor)]
    pub fn new() -> Result<Self> {
        Ok(Self(Some(Decoder::new()?)))
    }

    /// Decodes until `input` is used up, `output` is full or a frame ends.
    #[napi]
    pub fn decode(&mut self, input: &[u8], mut output: Uint8ArraySlice) -> Result<ZstdProgress> {
        let decoder = self.0.as_mut().ok_or_else(|| napi::Error::from_reason("the decoder is closed"))?;
        // SAFETY: no JavaScript runs during this call, and `input` is another array.
        let status = decoder.run_on_buffers(input, unsafe { output.as_mut() })?;
        let (read, written) = (number(status.bytes_read), number(status.bytes_written));
        Ok(ZstdProgress { read, written, frame_ended: status.remaining == 0 })
    }

    /// Frees its window of several megabytes, which the garbage collector does not know of.
    #[napi]
    pub fn close(&mut self) {
        self.0 = None;
    }
}
