//! Runs the example that the README and the crate's documentation show.

use std::process::Command;

fn run_hello(isolation: &str) -> std::io::Result<()> {
    // `cargo test` builds the examples beside the tests.
    let example = std::env::current_exe()?.with_file_name("../examples/hello");
    let home = tempfile::TempDir::new()?;
    let output = Command::new(example).env("CAGED_HOME", home.path()).output()?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(stdout.contains(&format!(r#""isolation":"{isolation}"#)), "{stdout}");
    assert!(stdout.contains(r#""operation":"create","path":"/workspace/out.txt""#), "{stdout}");
    Ok(())
}

#[test]
fn the_example_runs_in_whatever_this_host_has() -> std::io::Result<()> {
    run_hello("")
}

#[test]
#[ignore = "needs KVM"]
fn the_example_chooses_a_microvm_where_it_can() -> std::io::Result<()> {
    run_hello("vm")
}
