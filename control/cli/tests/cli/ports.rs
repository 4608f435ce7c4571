//! `caged ports` and `caged forward`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::user::{Background, User, eventually, fail, read_until, succeed, with_input};

/// Answers each connection, once that has ended, with its length.
const COUNTER: &str = r#"$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:3000", Listen => 9);
while ($client = $server->accept) { local $/; print $client length(<$client>); close $client }"#;

fn with_counter() -> (Background, User) {
    let user = User::with_box(&[]);
    let perl = ["exec", "--", "perl", "-MIO::Socket::INET", "-e", COUNTER];
    let counter = Background::start(&mut user.caged(&perl));
    eventually(|| user.json(&["ports"])[0]["port"] == 3000);
    (counter, user)
}

#[test]
fn a_forwarded_connection_can_be_half_closed_and_a_dead_port_is_named() {
    let (_counter, user) = with_counter();
    let mut forward = Background::start(&mut user.caged(&["forward", "box", "0:3000", "0:3001"]));
    let [live, dead] = [(); 2].map(|()| forward.stdout_until("\n"));
    let connect = |line: &str| TcpStream::connect(line.split(' ').next().unwrap()).unwrap();
    assert!(live.starts_with("127.0.0.1:"), "{live}");

    assert!(connect(&dead).read(&mut [0]).is_err());
    read_until(forward.0.stderr.as_mut().unwrap(), "cannot forward port 3001");
    let mut connection = connect(&live);
    connection.write_all(&vec![1; 3_000_000]).unwrap();
    connection.shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::io::read_to_string(connection).unwrap(), "3000000");
}

#[test]
fn a_preview_takes_a_password_but_not_an_empty_one() {
    let (_counter, user) = with_counter();
    let protect = || user.caged(&["ports", "--protect", "3000"]);
    succeed(with_input(&mut protect(), "made-up\n"));
    assert!(fail(&mut protect()).contains("--unprotect"));
    let port = &user.json(&["ports"])[0];
    assert_eq!(port["protected"], true);
    let preview = port["preview_url"].as_str().unwrap();
    assert!(user.stdout(&["ports", "--open", "3000"]).starts_with(preview));
    user.stdout(&["ports", "--unprotect", "3000"]);
    assert_eq!(user.json(&["ports"])[0]["protected"], false);
}
