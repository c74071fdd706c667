//! Writes and checks the patterns of [`crate::data`]: with kernels, or on the host where they cannot be had.

use rayon::prelude::*;

use super::{Span, Stream, api::Handle};
use crate::{
    Outcome,
    data::{self, CLASSES, Reduction},
};

const TABLE_BYTES: u64 = CLASSES as u64 * 8;
/// How much the host handles at a time.
const STAGING_BYTES: u64 = 16 << 20;
/// How much of that one core takes at a time.
const SHARE_BYTES: usize = 256 << 10;
/// Enough for the kernels' trial to take several blocks of threads.
const SAMPLE_BYTES: u64 = 4096;

/// Which values a pattern draws from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Table {
    Noise,
    Input,
    Result,
}

/// The contents of a span.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    pub table: Table,
    /// The bytes in an element.
    pub width: u64,
    pub first_key: u64,
}

impl Pattern {
    /// Arbitrary words, different for each seed.
    pub fn noise(seed: u64) -> Self {
        Self { table: Table::Noise, width: 8, first_key: data::scramble(seed) }
    }

    /// The part that begins so many bytes in.
    fn after(self, bytes: u64) -> Self {
        Self { first_key: self.first_key.wrapping_add(bytes / self.width), ..self }
    }
}

/// Fills and checks through one stream.
pub(crate) struct Inspector {
    stream: Stream,
    tables: [Vec<u64>; 3],
    tolerance: u64,
    kernels: Option<Kernels>,
    /// Called after each piece that the host has handled, since a large span takes it many seconds.
    on_progress: Box<dyn Fn()>,
}

#[derive(Clone, Copy)]
struct Kernels {
    fill: Handle,
    check: Handle,
    heat: Handle,
    tables: Span,
    /// The count of wrong elements.
    tally: Span,
}

impl Inspector {
    pub fn new(stream: Stream, on_progress: impl Fn() + 'static) -> Outcome<Self> {
        let gpu = stream.gpu;
        let (tables, tally) = (gpu.allocate(3 * TABLE_BYTES)?, gpu.allocate(8)?);
        // A container may lack the compiler, and the host's way needs none.
        let compiled = gpu.kernels([c"fill", c"check", c"heat"]).ok();
        let kernels = compiled.map(|[fill, check, heat]| Kernels { fill, check, heat, tables, tally });
        let on_progress = Box::new(on_progress);
        let mut inspector = Self { stream, tables: Default::default(), tolerance: 0, kernels, on_progress };
        inspector.store(Table::Noise, data::noise_table())?;
        if kernels.is_some() && !inspector.agrees_with_the_host(gpu.allocate(SAMPLE_BYTES)?).unwrap_or(false) {
            inspector.kernels = None;
        }
        Ok(inspector)
    }

    /// The kernels are compiled on the user's machine, so a fault in them must not pass for one of the data.
    fn agrees_with_the_host(&self, sample: Span) -> Outcome<bool> {
        for width in [1, 2, 4, 8] {
            let [written, other] = [width, width + 8].map(|seed| Pattern { width, ..Pattern::noise(seed) });
            self.fill(sample, written)?;
            let bytes = self.stream.download(sample)?;
            let table = &self.tables[Table::Noise as usize];
            let by_host = |pattern: Pattern| data::count_wrong(&bytes, width, table, pattern.first_key, 0);
            if by_host(written) > 0 || self.count_wrong([(sample, written), (sample, other)])? != by_host(other) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes [`Table::Input`] and [`Table::Result`] those of one rank in a reduction.
    pub fn prepare(&mut self, reduction: Reduction, rank: u32) -> Outcome<()> {
        self.tolerance = reduction.tolerance();
        self.store(Table::Input, reduction.input_table(rank))?;
        self.store(Table::Result, reduction.result_table())
    }

    fn store(&mut self, table: Table, values: Vec<u64>) -> Outcome<()> {
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.tables[table as usize] = values;
        self.kernels.map_or(Ok(()), |kernels| self.stream.upload(&bytes, kernels.table(table)))
    }

    /// Queues the writing of a pattern.
    pub fn fill(&self, span: Span, pattern: Pattern) -> Outcome<()> {
        if let Some(kernels) = self.kernels {
            return self.stream.launch(kernels.fill, span.bytes / pattern.width, &kernels.parameters(span, pattern));
        }
        let table = &self.tables[pattern.table as usize];
        self.in_pieces(span, pattern, |piece, pattern| {
            let mut bytes = vec![0; piece.bytes as usize];
            bytes.par_chunks_mut(SHARE_BYTES).enumerate().for_each(|(share, bytes)| {
                data::fill(bytes, pattern.width, table, pattern.after((share * SHARE_BYTES) as u64).first_key);
            });
            self.stream.upload(&bytes, piece)
        })
    }

    /// Goes through a span in pieces that the host can stage, each with its part of the pattern.
    fn in_pieces(
        &self,
        span: Span,
        pattern: Pattern,
        mut work: impl FnMut(Span, Pattern) -> Outcome<()>,
    ) -> Outcome<()> {
        for offset in (0..span.bytes).step_by(STAGING_BYTES as usize) {
            work(span.slice(offset, STAGING_BYTES.min(span.bytes - offset)), pattern.after(offset))?;
            (self.on_progress)();
        }
        Ok(())
    }

    /// Waits for the stream, and counts the elements that are not as their patterns say.
    pub fn count_wrong(&self, spans: impl IntoIterator<Item = (Span, Pattern)>) -> Outcome<u64> {
        let tolerance = |pattern: Pattern| if pattern.table == Table::Result { self.tolerance } else { 0 };
        let Some(kernels) = self.kernels else {
            let mut wrong = 0;
            for (span, pattern) in spans {
                let (table, tolerance) = (&self.tables[pattern.table as usize], tolerance(pattern));
                self.in_pieces(span, pattern, |piece, pattern| {
                    let in_share = |(share, bytes): (usize, &[u8])| {
                        let first_key = pattern.after((share * SHARE_BYTES) as u64).first_key;
                        data::count_wrong(bytes, pattern.width, table, first_key, tolerance)
                    };
                    wrong +=
                        self.stream.download(piece)?.par_chunks(SHARE_BYTES).enumerate().map(in_share).sum::<u64>();
                    Ok(())
                })?;
            }
            return Ok(wrong);
        };
        self.stream.set(kernels.tally, 0)?;
        for (span, pattern) in spans {
            let parameters = [&kernels.parameters(span, pattern)[..], &[tolerance(pattern), kernels.tally.address]];
            self.stream.launch(kernels.check, span.bytes / pattern.width, &parameters.concat())?;
        }
        Ok(data::bits_of(&self.stream.download(kernels.tally)?))
    }

    /// Queues about two teraflops of arithmetic on `stream`, to heat the GPU, if there are kernels.
    pub fn heat(&self, stream: Stream) -> Outcome<()> {
        const THREADS: u64 = 1 << 19;
        const ROUNDS: u64 = 1 << 18;
        self.kernels.map_or(Ok(()), |kernels| stream.launch(kernels.heat, THREADS, &[ROUNDS, kernels.tally.address]))
    }
}

impl Kernels {
    fn table(self, table: Table) -> Span {
        self.tables.slice(table as u64 * TABLE_BYTES, TABLE_BYTES)
    }

    fn parameters(self, span: Span, pattern: Pattern) -> [u64; 5] {
        [span.address, span.bytes / pattern.width, pattern.width, self.table(pattern.table).address, pattern.first_key]
    }
}
