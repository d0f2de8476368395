//! What one core can do at most: copy memory, and multiply and add eight lanes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group};
use fearless_simd::{Level, dispatch, f32x8, prelude::*};

const ROUNDS: usize = 10_000;
/// Enough independent sums to keep every unit busy.
const SUMS: usize = 12;

#[inline(always)]
fn multiply_and_add<S: Simd>(simd: S, factor: f32) -> f32 {
    let mut sums = [f32x8::splat(simd, 0.0); SUMS];
    for sum in &mut sums {
        *sum += black_box(1.0);
    }
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    let mut total = sums[0];
    for sum in sums {
        total += sum;
    }
    total.reduce_sum()
}

fn limits(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("limits");
    group.sample_size(10).throughput(Throughput::Elements((ROUNDS * SUMS) as u64));
    group.bench_function("vector multiply-adds", |b| {
        b.iter(|| dispatch!(Level::new(), simd => multiply_and_add(simd, black_box(0.5))))
    });
    // The size of a colour image as floats, and one that no cache holds.
    for megabytes in [3, 256] {
        let (from, mut to) = (vec![1u8; megabytes << 20], vec![2u8; megabytes << 20]);
        group.throughput(Throughput::Bytes(2 * from.len() as u64));
        group.bench_function(format!("copy {megabytes} MB"), |b| {
            b.iter(|| black_box(&mut to).copy_from_slice(&from))
        });
    }
}

criterion_group!(benches, limits);
