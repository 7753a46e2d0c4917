//! Builds programs that mark regions, and reads what `report` and `check` say of those.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Scratch;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn by_region(rows: &Value) -> BTreeMap<String, Value> {
    let named = |row: &Value| (row["region"].as_str().unwrap().to_owned(), row.clone());
    rows.as_array().unwrap().iter().map(named).collect()
}

impl Scratch {
    pub fn compile_with_marks(&self, source: &str, output: &str, flags: &[&str]) {
        let include = format!("-I{REPOSITORY}/marks/c");
        self.compile(source, output, &[&[&include, "-pthread"], flags].concat());
    }

    /// Copies `examples/NAME` to the same place here, beside the libraries that it refers to.
    pub fn copy_example(&self, name: &str) {
        self.sh(&format!(
            "tar -C '{REPOSITORY}' -c --exclude target --exclude __pycache__ examples/{name} | tar -x
            ln -s '{REPOSITORY}/marks' marks"
        ));
    }

    /// `arguments` are split at spaces.
    #[track_caller]
    pub fn record_as(&self, output: &str, arguments: &str) {
        let start = ["record", "--deterministic", "-U", "-o", output];
        self.vmprof(
            &start
                .into_iter()
                .chain(arguments.split(' '))
                .collect::<Vec<_>>(),
        )
        .ok();
    }

    /// The first event's row of each region.
    #[track_caller]
    pub fn regions(&self, file: &str) -> BTreeMap<String, Value> {
        let report = self
            .vmprof(&["report", "--by", "region", "--json", "-i", file])
            .ok();
        by_region(&serde_json::from_slice::<Value>(&report.stdout).unwrap()["events"][0]["rows"])
    }

    /// Checks each region at 1%. Returns how many passed, and the rows of the others.
    #[track_caller]
    pub fn judge(&self, old: &str, new: &str) -> (usize, BTreeMap<String, Value>) {
        let options = [
            "--by",
            "region",
            "--max-regression",
            "1",
            "--format",
            "json",
        ];
        let ran = self.vmprof(&[&["check", "--baseline", old, new][..], &options].concat());
        let gate: Value = serde_json::from_slice(&ran.stdout).expect(&ran.stderr);
        let (passed, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            (by_region(&gate["rows"]).into_iter()).partition(|(_, row)| row["verdict"] == "pass");
        ran.with_status(if others.is_empty() { 0 } else { 3 });
        (passed.len(), others)
    }
}
