//! The network benchmark's client: `client up|down|connect ADDRESS AMOUNT`. Prints nanoseconds.

use std::env;
use std::error::Error;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = env::args().collect();
    let [_, work, server, amount] = args.as_slice() else { return Err("three arguments".into()) };
    let (server, amount): (SocketAddr, usize) = (server.parse()?, amount.parse()?);
    let mut buffer = vec![0; 128 << 10];
    let began = Instant::now();
    for _ in 0..if work == "connect" { amount } else { 1 } {
        let (up, down) = match work.as_str() {
            "up" => (amount, 1),
            "down" => (0, amount),
            _ => (0, 1),
        };
        // The server reads this header and `up` bytes, sends `down` bytes, and closes.
        let mut stream = TcpStream::connect(server)?;
        stream.write_all([up.to_le_bytes(), down.to_le_bytes()].as_flattened())?;
        for _ in 0..up / buffer.len() {
            stream.write_all(&buffer)?;
        }
        let mut received = 0;
        while let len @ 1.. = stream.read(&mut buffer)? {
            received += len;
        }
        if received != down {
            return Err("the server's answer was cut".into());
        }
    }
    println!("{}", began.elapsed().as_nanos());
    Ok(())
}
