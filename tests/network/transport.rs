//! TCP and UDP behave as on a real network.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, UdpSocket};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use caged::{Error, Isolation, Network};
use caged_netns::PUBLIC;
use rustix::net::sockopt::set_socket_linger;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::world::{World, perl, serve, with_prelude};

/// Bytes in which a lost, repeated or misplaced piece shows. Perl's `pack 'N*', 1..n` is the same.
fn counted(words: u32) -> Vec<u8> {
    (1..=words).flat_map(u32::to_be_bytes).collect()
}

pub async fn refusal_reset_and_half_close_pass_through(isolation: Isolation) {
    let world = World::new();
    let (ends, ended) = mpsc::channel();
    // Answers only after the end of its input.
    serve((PUBLIC, 1), |mut stream| {
        let mut input = Vec::new();
        stream.read_to_end(&mut input).unwrap();
        write!(stream, "got {}", input.len()).unwrap();
    });
    // Has its say, and resets.
    serve((PUBLIC, 2), |mut stream| {
        stream.read_exact(&mut [0]).unwrap();
        stream.write_all(b"last words").unwrap();
        set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
    });
    // Ends its own direction first, and reports how the other ends.
    serve((PUBLIC, 3), move |mut stream| {
        stream.shutdown(Shutdown::Write).unwrap();
        let mut input = String::new();
        ends.send(stream.read_to_string(&mut input).map(|_| input).map_err(|error| error.kind()))
            .unwrap();
    });
    let sandbox = world.sandbox(isolation).create().await.unwrap();

    let script = r#"tcp('a.test:9') or print "$!\n"; tcp('192.0.2.1:9') or print "$!\n";
        $s = tcp('a.test:1'); print $s 'x' x 99999; shutdown $s, 1; print <$s>, "\n";
        $s = tcp('a.test:2'); print $s 'x'; sysread $s, $r, 99; print "$r\n"; sysread $s, $r, 99; print "$!\n";
        $s = tcp('a.test:3'); print sysread($s, $r, 9), "\n"; print $s 'after'; close $s"#;
    let expected = "Connection refused\nNo route to host\ngot 99999\nlast words\nConnection reset by peer\n0\n";
    assert_eq!(perl(&sandbox, script).await, expected);
    assert_eq!(ended.recv().unwrap(), Ok("after".into()));
    perl(
        &sandbox,
        "$s = tcp('a.test:3'); sysread $s, $r, 9; setsockopt $s, 1, 13, pack('ii', 1, 0); close $s",
    )
    .await;
    assert_eq!(ended.recv().unwrap(), Err(std::io::ErrorKind::ConnectionReset));
}

pub async fn slow_readers_get_every_byte_in_both_directions(isolation: Isolation) {
    const WORDS: u32 = 2_000_000;
    let world = World::new();
    serve((PUBLIC, 1), |mut stream| {
        thread::sleep(Duration::from_secs(2));
        let mut input = Vec::new();
        stream.read_to_end(&mut input).unwrap();
        if input == counted(WORDS) {
            stream.write_all(&input).unwrap();
        }
    });
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    sandbox.write_file("sent", counted(WORDS)).await.unwrap();
    let script = r#"local $/; open F, 'sent'; $sent = <F>; $s = tcp('a.test:1'); print $s $sent; shutdown $s, 1;
        sleep 5; print <$s> eq $sent ? 'same' : 'different'"#;
    assert_eq!(perl(&sandbox, script).await, "same");
    let flows = world.flows(&sandbox).await;
    let flow = flows.iter().find(|flow| flow["protocol"] == "tcp").unwrap();
    assert_eq!([&flow["bytes_sent"], &flow["bytes_received"]], [4 * WORDS; 2]);
}

pub async fn a_server_that_never_closes_does_not_use_up_the_flows(isolation: Isolation) {
    let hard_limit = rustix::process::getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit }).unwrap();
    let world = World::new();
    let listener = TcpListener::bind((PUBLIC, 1)).unwrap();
    thread::spawn(move || {
        let greet = |mut stream: std::net::TcpStream| stream.write_all(b"!").map(|()| stream);
        listener.incoming().map(|stream| stream.and_then(greet)).collect::<Vec<_>>()
    });
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    let neighbour = world.sandbox(isolation).create().await.unwrap();

    let closing = "for (1..1500) { $s = tcp('198.51.100.1:1') or die $!; $n += sysread $s, $r, 1; close $s } print $n";
    assert_eq!(perl(&sandbox, closing).await, "1500");
    // One that keeps its connections meets its own limit, and only its own.
    let hoarding =
        r#"push @s, $s while @s < 2000 and $s = tcp('198.51.100.1:1'); print "$!\n"; <STDIN>"#;
    let mut hoarder =
        sandbox.command("perl").args(["-e", &with_prelude(hoarding)]).spawn().await.unwrap();
    let mut refusal = [0; 18];
    hoarder.stdout.as_mut().unwrap().read_exact(&mut refusal).await.unwrap();
    assert_eq!(&refusal, b"Connection refused");
    assert_eq!(perl(&neighbour, "print getc tcp('198.51.100.1:1')").await, "!");

    let flows = world.flows(&sandbox).await;
    assert_eq!(crate::world::denials(&flows), ["198.51.100.1:1 flow_limit"]);
    assert!(flows.len() > 1500);
}

pub async fn an_idle_connection_survives_a_pause_and_the_last_upload_a_destroy(
    isolation: Isolation,
) {
    let world = World::new();
    let listener = TcpListener::bind((PUBLIC, 1)).unwrap();
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    let script = with_prelude("$s = tcp('a.test:1'); sysread $s, $r, 99; print $s $r x 100000");
    let client = sandbox.command("perl").args(["-e", &script]).spawn().await.unwrap();
    let (mut server, _) = listener.accept().unwrap();

    // A connection that lasts is on the record before it ends.
    let mut events = sandbox.events();
    while events.next().await.unwrap().unwrap().data["open"] != true {}
    sandbox.sleep().await.unwrap();
    server.write_all(b"0123456789").unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    sandbox.wake().await.unwrap();

    let received = thread::spawn(move || std::io::copy(&mut server, &mut std::io::sink()).unwrap());
    assert!(client.wait().await.unwrap().success());
    sandbox.destroy().await.unwrap();
    assert_eq!(received.join().unwrap(), 1_000_000);
}

pub async fn a_fork_finds_its_connections_reset_and_makes_new_ones(isolation: Isolation) {
    let world = World::new();
    let listener = TcpListener::bind((PUBLIC, 1)).unwrap();
    let parent = world.sandbox(isolation).create().await.unwrap();
    // It waits on one connection to the outside, and holds both ends of another.
    let script = with_prelude(
        "$own = IO::Socket::INET->new(Listen => 1, LocalPort => 2); $near = tcp('localhost:2');
        $far = $own->accept; $s = tcp('a.test:1'); print $s 'x'; $n = sysread $s, $r, 9;
        print $near defined $n ? $r : 'reset'; sysread $far, $r, 9; print { tcp('a.test:1') } $r",
    );
    let _client = parent.command("perl").args(["-e", &script]).spawn().await.unwrap();
    let (mut first, _) = listener.accept().unwrap();
    first.read_exact(&mut [0]).unwrap();
    let told = || std::io::read_to_string(listener.accept().unwrap().0).unwrap();

    let fork = parent.fork(1).await.unwrap().remove(0);
    assert_eq!(told(), "reset");
    first.write_all(b"kept").unwrap();
    assert_eq!(told(), "kept");
    assert!(world.flows(&fork).await.iter().any(|flow| flow["host"] == "a.test"));
}

pub async fn datagrams_go_both_ways_and_a_closed_port_says_so(isolation: Isolation) {
    let world = World::new();
    let echo = UdpSocket::bind((PUBLIC, 7)).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 65_536];
        while let Ok((len, from)) = echo.recv_from(&mut buffer) {
            echo.send_to(&buffer[..len], from).unwrap();
        }
    });
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    let script = r#"$s = udp('a.test:7'); for (1, 0, 60000) { $s->send('x' x $_); $s->recv($r, 65536); print length $r, ' ' }
        $s = udp('a.test:9'); $s->send('x'); $s->recv($r, 9); print "$!\n";
        for (1..300) { push @s, $s = udp('198.51.100.1:7'); $s->send('x'); $s->recv($r, 9); $n += length $r } print $n"#;
    assert_eq!(perl(&sandbox, script).await, "1 0 60000 Connection refused\n300");
    let flows = world.flows(&sandbox).await;
    let flow = flows.iter().find(|flow| flow["host"] == "a.test" && flow["port"] == 7).unwrap();
    assert_eq!([&flow["bytes_sent"], &flow["bytes_received"]], [60_001; 2]);
}

pub async fn the_host_connects_to_a_guests_loopback(isolation: Isolation) {
    let world = World::new();
    let sandbox = world.sandbox(isolation).network(Network::None).create().await.unwrap();
    let refused = sandbox.connect(3000).await.unwrap_err();
    assert!(
        matches!(&refused, Error::Guest { error, .. } if error.kind() == std::io::ErrorKind::ConnectionRefused)
    );

    let script = "$l = IO::Socket::INET->new(Listen => 9, LocalAddr => '127.0.0.1:3000'); print 'up'; local $/;
        $s = $l->accept; print $s scalar <$s>; close $s; $idle = $l->accept; sleep 999";
    let mut server =
        sandbox.command("perl").args(["-e", &with_prelude(script)]).spawn().await.unwrap();
    server.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).await.unwrap();
    let (mut connection, sent) = (sandbox.connect(3000).await.unwrap(), counted(500_000));
    connection.write_all(&sent).await.unwrap();
    connection.shutdown().await.unwrap();
    let mut echoed = Vec::new();
    connection.read_to_end(&mut echoed).await.unwrap();
    assert!(echoed == sent);

    // Dropping a connection frees what carried it, although the server never closes.
    drop(sandbox.connect(3000).await.unwrap());
    let only_init_is_left = "until [ $(pgrep -cx \"$(cat /proc/1/comm)\") = 1 ]; do :; done";
    assert!(sandbox.shell(only_init_is_left).output().await.unwrap().status.success());
}

pub async fn an_upload_that_is_cut_does_not_look_whole(isolation: Isolation) {
    let world = World::new();
    let listener = TcpListener::bind((PUBLIC, 1)).unwrap();
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    // It writes until every buffer on the way is full, and the server reads only afterwards.
    let script = "$s = tcp('a.test:1'); $s->blocking(0); for (1..3) { 1 while syswrite $s, 'x' x 65536; sleep 1 }";
    perl(&sandbox, script).await;
    let flows = world.flows(&sandbox).await;
    assert_eq!(flows.last().unwrap()["error"], "the sandbox ended before all was sent");
    let received = std::io::copy(&mut listener.accept().unwrap().0, &mut std::io::sink());
    assert_eq!(received.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}
