//! Trains a small network to tell two spirals apart, resuming from the last checkpoint.

use std::{env, error::Error, f64::consts::PI, fs, io, path::Path, thread};

const POINTS: usize = 1000;
const UNITS: usize = 32;
const LEARNING_RATE: f64 = 0.05;

/// One hidden unit: its weights for x and y, its bias, and its weight in the output.
type Unit = [f64; 4];

/// A point's x, y and a 1 for the bias; and its spiral, 0 or 1.
fn point(index: usize) -> ([f64; 3], f64) {
    let spiral = (index % 2) as f64;
    let radius = 0.5 + 3.0 * (index * 617 % POINTS) as f64 / POINTS as f64;
    let angle = 2.5 * radius + PI * spiral;
    ([radius * angle.cos(), radius * angle.sin(), 1.0], spiral)
}

/// One pass of stochastic gradient descent over all points. Returns the mean cross-entropy.
fn step(units: &mut [Unit]) -> f64 {
    let mut loss = 0.0;
    for (input, label) in (0..POINTS).map(point) {
        let hidden: Vec<f64> =
            units.iter().map(|unit| (0..3).map(|i| unit[i] * input[i]).sum::<f64>().tanh()).collect();
        let logit: f64 = units.iter().zip(&hidden).map(|(unit, value)| unit[3] * value).sum();
        loss += logit.max(0.0) - logit * label + (-logit.abs()).exp().ln_1p();
        let change = LEARNING_RATE * (1.0 / (1.0 + (-logit).exp()) - label);
        for (unit, value) in units.iter_mut().zip(hidden) {
            for i in 0..3 {
                unit[i] -= change * unit[3] * (1.0 - value * value) * input[i];
            }
            unit[3] -= change * value;
        }
    }
    loss / POINTS as f64
}

/// Written aside and renamed, so that a restart never finds half a checkpoint.
fn save(path: &Path, done: usize, units: &[Unit]) -> io::Result<()> {
    let weights: Vec<String> = units.iter().flatten().map(f64::to_string).collect();
    let partial = path.with_extension("partial");
    fs::write(&partial, format!("{done} {}", weights.join(" ")))?;
    fs::rename(partial, path)
}

fn load(path: &Path, units: &mut [Unit]) -> Result<usize, Box<dyn Error>> {
    let text = fs::read_to_string(path)?;
    let mut words = text.split(' ');
    let done = words.next().unwrap_or_default().parse()?;
    for weight in units.iter_mut().flatten() {
        *weight = words.next().ok_or("the checkpoint is too short")?.parse()?;
    }
    Ok(done)
}

fn main() -> Result<(), String> {
    let (mut steps, mut hang_at, mut checkpoint) = (3000, None, String::from("/checkpoints/last.txt"));
    for argument in env::args().skip(1) {
        let count = |value: &str| value.parse().map_err(|error| format!("{argument}: {error}"));
        match argument.split_once('=') {
            Some(("--steps", value)) => steps = count(value)?,
            Some(("--hang-at-step", value)) => hang_at = Some(count(value)?),
            Some(("--checkpoint", value)) => checkpoint = value.into(),
            _ => return Err("usage: train [--steps=N] [--hang-at-step=N] [--checkpoint=FILE]".into()),
        }
    }
    let checkpoint = Path::new(&checkpoint);
    let failed = |error: &dyn Error| format!("{}: {error}", checkpoint.display());

    let scattered = |n: usize| ((n * n) as f64).sin();
    let mut units: Vec<Unit> = (0..UNITS).map(|unit| [0, 1, 2, 3].map(|i| scattered(4 * unit + i))).collect();
    let mut done = 0;
    if checkpoint.exists() {
        done = load(checkpoint, &mut units).map_err(|error| failed(&*error))?;
        println!("resumed after step {done}");
    }

    for number in done + 1..=steps {
        let loss = step(&mut units);
        if number % 50 == 0 {
            println!("step {number}/{steps} loss {loss:.5}");
        }
        if number % 500 == 0 || number == steps {
            save(checkpoint, number, &units).map_err(|error| failed(&error))?;
        }
        // Stands for a deadlock: no crash and no error. A run that has resumed is spared.
        while hang_at == Some(number) && done == 0 {
            thread::park();
        }
    }
    Ok(())
}
