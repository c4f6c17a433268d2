//! Quantizes a model's weights once, keeps the result, and loads it.
//!
//! The kept file is the tensors of [`Config::tensors`] end to end. With every offset known beforehand, tensors are
//! converted side by side and a piece at a time, in a few megabytes of memory.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::quantized::{QMatMul, QTensor, ggml_file::qtensor_from_ggml};
use candle_core::{DType, Device::Cpu, Module, Tensor};
use safetensors::tensor::{Dtype, Metadata};

use super::config::{Config, TensorSpec};
use crate::error::{At, unusable};
use crate::files::{human_size, lock, open_to_write, publish, size_of};
use crate::hub::Snapshot;
use crate::{Error, OnProgress, Progress};

pub(crate) const WEIGHTS_FILE: &str = "model.safetensors";
/// Change this with the order or the encoding of the tensors.
const EXTENSION: &str = "q8_0-v1";
/// The limit that the safetensors format sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const PIECE_VALUES: usize = 1 << 18;
const MAX_THREADS: usize = 8;

/// The quantized file for this snapshot, which is made under `assets` unless it is there.
pub(crate) fn quantized(
    snapshot: &Snapshot,
    config: &Config,
    assets: &Path,
    on_progress: OnProgress,
) -> Result<PathBuf, Error> {
    let dir = assets.join("goppi").join(&snapshot.name).join("quantized");
    let whole = dir.join(&snapshot.version).with_extension(EXTENSION);
    let tensors = config.tensors();
    let size = tensors.last().map_or(0, TensorSpec::end);
    if size_of(&whole) == Some(size) {
        return Ok(whole);
    }
    let _lock = lock(&dir.with_extension("lock"), "quantizing the model", on_progress)?;
    if size_of(&whole) == Some(size) {
        return Ok(whole);
    }
    let source = Source::open(snapshot.dir.join(WEIGHTS_FILE))?;
    on_progress(Progress::Info(format!("quantizing once: {} to {}", human_size(size), dir.display())));
    // Whatever is here is from an older version or an interrupted run, and is as large as the model.
    for stale in fs::read_dir(&dir).into_iter().flatten().flatten() {
        let _ = fs::remove_file(stale.path());
    }
    let partial = whole.with_extension("incomplete");
    if let Err(error) = in_parallel(&tensors, |tensor| source.quantize(tensor, &partial)) {
        let _ = fs::remove_file(&partial);
        return Err(error);
    }
    publish(&partial, &whole)?;
    Ok(whole)
}

/// Reads every tensor of a quantized file, by name.
pub(super) fn load(path: &Path, config: &Config) -> Result<HashMap<String, Arc<QTensor>>, Error> {
    let loaded = in_parallel(&config.tensors(), |spec| {
        let mut bytes = vec![0; spec.stored_bytes()];
        open_at(path, spec.offset)?.read_exact(&mut bytes).at(path)?;
        let tensor = Arc::new(qtensor_from_ggml(spec.stored_as(), &bytes, spec.shape.clone(), &Cpu)?);
        // candle repacks a matrix, on one thread, when it is first used. Here that happens on all of them.
        if let [_, columns] = spec.shape[..] {
            QMatMul::QTensor(tensor.clone()).forward(&Tensor::zeros((1, columns), DType::F32, &Cpu)?)?;
        }
        Ok((spec.name.clone(), tensor))
    })?;
    Ok(loaded.into_iter().collect())
}

/// A safetensors file of which only the header is in memory.
struct Source {
    path: PathBuf,
    header: Metadata,
    data_start: u64,
}

impl Source {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let mut file = File::open(&path).at(&path)?;
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(|e| unusable(&path, e))?;
        let length = u64::from_le_bytes(length).min(MAX_HEADER_BYTES);
        let header: Metadata = serde_json::from_reader(std::io::BufReader::new(file.take(length)))
            .map_err(|e| unusable(&path, format!("it is not a safetensors file ({e})")))?;
        let data_start = 8 + length;
        if size_of(&path) != data_start.checked_add(header.data_len() as u64) {
            return Err(unusable(&path, "its size is not the one that its header gives"));
        }
        Ok(Self { path, header, data_start })
    }

    fn quantize(&self, spec: &TensorSpec, target: &Path) -> Result<(), Error> {
        let info = self.header.info(&spec.name).filter(|info| info.shape == spec.shape);
        let info =
            info.ok_or_else(|| unusable(&self.path, format!("it has no {} of shape {:?}", spec.name, spec.shape)))?;
        let dtype = match info.dtype {
            Dtype::BF16 => DType::BF16,
            Dtype::F16 => DType::F16,
            Dtype::F32 => DType::F32,
            other => return Err(unusable(&self.path, format!("{} is {other:?}, not BF16, F16 or F32", spec.name))),
        };
        let mut input = open_at(&self.path, self.data_start + info.data_offsets.0 as u64)?;
        let mut output = open_to_write(target)?;
        output.seek(SeekFrom::Start(spec.offset)).at(target)?;
        let values: usize = spec.shape.iter().product();
        let mut bytes = Vec::new();
        for start in (0..values).step_by(PIECE_VALUES) {
            let count = PIECE_VALUES.min(values - start);
            bytes.resize(count * dtype.size_in_bytes(), 0);
            input.read_exact(&mut bytes).at(&self.path)?;
            let piece = QTensor::quantize(&Tensor::from_raw_buffer(&bytes, dtype, &[count], &Cpu)?, spec.stored_as())?;
            output.write_all(&piece.data()?).at(target)?;
        }
        Ok(())
    }
}

fn open_at(path: &Path, offset: u64) -> Result<File, Error> {
    let mut file = File::open(path).at(path)?;
    file.seek(SeekFrom::Start(offset)).at(path)?;
    Ok(file)
}

/// The results come in no particular order. The first error stops the rest.
fn in_parallel<T: Send>(
    tensors: &[TensorSpec],
    work: impl Fn(&TensorSpec) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, Error> {
    let next = AtomicUsize::new(0);
    let worker = || {
        std::iter::from_fn(|| tensors.get(next.fetch_add(1, Ordering::Relaxed)))
            .map(&work)
            .collect::<Result<Vec<T>, Error>>()
            .inspect_err(|_| next.store(tensors.len(), Ordering::Relaxed))
    };
    std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        let mut results = Vec::new();
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}
