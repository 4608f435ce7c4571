//! The results, as Markdown tables and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::memory;
use crate::race::Sample;

/// Prints each part as it is added, so that a later failure loses nothing.
#[derive(Serialize)]
pub struct Report {
    host: Host,
    tables: Vec<Table>,
    /// What is not a time, by its title, which names the unit.
    figures: BTreeMap<String, f64>,
    left_out: Vec<String>,
}

#[derive(Serialize)]
struct Host {
    processor: String,
    cpus: usize,
    kernel: String,
    transparent_huge_pages: String,
}

#[derive(Serialize)]
struct Table {
    title: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    times: Times,
    /// The first row's median over this one's: below 1, Caged is faster.
    caged_ratio: f64,
    /// The median.
    memory_mib: Option<f64>,
    phases: Vec<Phase>,
}

#[derive(Serialize)]
struct Phase {
    name: &'static str,
    #[serde(flatten)]
    times: Times,
}

#[derive(Serialize)]
struct Times {
    p50_ms: f64,
    p95_ms: f64,
    p99_ms: f64,
    /// In the order in which they were taken.
    samples_ms: Vec<f64>,
}

impl Report {
    pub fn new() -> Result<Self> {
        let host = Host::describe()?;
        println!("{host}");
        Ok(Self { host, tables: Vec::new(), figures: BTreeMap::new(), left_out: Vec::new() })
    }

    /// Adds a table whose first row is Caged. Every row has at least one sample.
    pub fn add(&mut self, title: impl Into<String>, results: Vec<(String, Vec<Sample>)>) {
        let table = Table::new(title.into(), results);
        print!("\n{table}");
        self.tables.push(table);
    }

    #[cfg(feature = "engine")]
    pub fn add_figure(&mut self, title: String, value: f64) {
        println!("\n{title}: {value:.2}");
        self.figures.insert(title, value);
    }

    pub fn leave_out(&mut self, what_and_why: impl Into<String>) {
        let note = what_and_why.into();
        if !self.left_out.contains(&note) {
            println!("\nLeft out: {note}.");
            self.left_out.push(note);
        }
    }
}

impl Host {
    fn describe() -> Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
        Ok(Self {
            processor: model.unwrap_or("unknown processor").to_owned(),
            cpus: thread::available_parallelism()?.get(),
            kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
            transparent_huge_pages: memory::huge_page_mode(),
        })
    }
}

impl Table {
    fn new(title: String, results: Vec<(String, Vec<Sample>)>) -> Self {
        let mut rows: Vec<_> =
            results.into_iter().map(|(name, samples)| Row::new(name, &samples)).collect();
        let ours = rows[0].times.p50_ms;
        rows.iter_mut().for_each(|row| row.caged_ratio = ours / row.times.p50_ms);
        Self { title, rows }
    }
}

impl Row {
    fn new(name: String, samples: &[Sample]) -> Self {
        let phase = |(index, &(name, _)): (usize, &(&'static str, _))| Phase {
            name,
            times: Times::new(samples.iter().map(|sample| sample.phases[index].1)),
        };
        let memory = samples.iter().map(|sample| Some(sample.memory_kib? as f64 / 1024.0));
        Self {
            name,
            times: Times::new(samples.iter().map(|sample| sample.time)),
            caged_ratio: 1.0,
            memory_mib: memory.collect::<Option<Vec<_>>>().map(|mib| percentile(&mib, 50)),
            phases: samples[0].phases.iter().enumerate().map(phase).collect(),
        }
    }
}

impl Times {
    fn new(times: impl Iterator<Item = Duration>) -> Self {
        let samples_ms: Vec<_> = times.map(|time| time.as_micros() as f64 / 1000.0).collect();
        let [p50_ms, p95_ms, p99_ms] = [50, 95, 99].map(|rank| percentile(&samples_ms, rank));
        Self { p50_ms, p95_ms, p99_ms, samples_ms }
    }
}

/// By nearest rank, so it is always a value that was measured.
fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processor, cpus, kernel, transparent_huge_pages: huge } = self;
        write!(f, "Host: {processor} x {cpus}, Linux {kernel}, transparent huge pages: {huge}")
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.len()).fold(16, usize::max);
        let line = |f: &mut fmt::Formatter<'_>, name: &str, cells: [&str; 5]| {
            write!(f, "| {name:width$} |")?;
            cells.iter().try_for_each(|cell| write!(f, " {cell:>10} |"))?;
            writeln!(f)
        };
        let times = |t: &Times| [t.p50_ms, t.p95_ms, t.p99_ms].map(|ms| format!("{ms:.1}"));
        writeln!(f, "{} ({} runs)\n", self.title, self.rows[0].times.samples_ms.len())?;
        line(f, "", ["p50 ms", "p95 ms", "p99 ms", "Caged/row", "MiB"])?;
        line(f, &"-".repeat(width), ["---------:"; 5])?;
        for row in &self.rows {
            let [p50, p95, p99] = times(&row.times);
            let memory = row.memory_mib.map(|mib| format!("{mib:.1}")).unwrap_or_default();
            line(f, &row.name, [&p50, &p95, &p99, &format!("{:.2}", row.caged_ratio), &memory])?;
            for phase in &row.phases {
                let [p50, p95, p99] = times(&phase.times);
                line(f, &format!("- {}", phase.name), [&p50, &p95, &p99, "", ""])?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let values: Vec<_> = (1..=20).rev().map(f64::from).collect();
        assert_eq!([50, 95, 99].map(|rank| percentile(&values, rank)), [10.0, 19.0, 20.0]);
        assert_eq!(percentile(&[7.0], 50), 7.0);
    }

    #[test]
    fn the_table_and_the_json_compare_caged_with_each_row() {
        let row = |name: &str, ms, memory_kib| {
            let time = Duration::from_millis(ms);
            (name.to_owned(), vec![Sample { time, phases: vec![("all", time)], memory_kib }])
        };
        let mut report = Report::new().unwrap();
        report.add("Title", vec![row("Caged", 10, Some(2048)), row("Peer", 40, None)]);
        let table = report.tables[0].to_string().replace(' ', "");
        assert!(table.contains("|Caged|10.0|10.0|10.0|1.00|2.0|\n|-all|10.0|10.0|10.0|||\n"));
        assert!(table.contains("|Peer|40.0|40.0|40.0|0.25||\n"));
        let peer = &serde_json::to_value(&report).unwrap()["tables"][0]["rows"][1];
        assert!(peer["caged_ratio"] == 0.25 && peer["memory_mib"].is_null());
    }
}
