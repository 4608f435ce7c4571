//! Runs a command in a sandbox, and prints its record and its receipt.

#[tokio::main]
async fn main() -> Result<(), caged::Error> {
    let engine = caged::Engine::open()?;
    let sandbox = engine.sandbox().isolation(caged::Isolation::Auto).create().await?;
    sandbox.write_file("name.txt", "world").await?;
    let output = sandbox.shell("echo hello $(cat name.txt) | tee out.txt").output().await?;
    assert_eq!(output.stdout, b"hello world\n");
    let receipt = sandbox.destroy().await?;
    for event in engine.events(receipt.session_id(), 0, 100).await? {
        println!("{} {} {}", event.sequence, event.kind, event.data);
    }
    engine.verify_receipt(&receipt).await
}
