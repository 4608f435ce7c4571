//! What a guest's agent sends, and the parsers that its text then meets.

use std::sync::Arc;

use arbitrary::Arbitrary;
use caged_gate::{Autonomy, Call, Context};
use caged_protocol::{Decoder, Report, encode};
use caged_trust::{Event, FileAction, Judge, MANIFESTS, Start};

use crate::each;
use crate::words::{Few, Words};

const SHELL: Words = Words(
    "sh bash -c sudo env xargs timeout nohup find -exec -delete rm -rf --recursive git push --force \
     reset --hard clean curl wget -o -O https:// example.test | || && ; $( ) ` ' \" \\ < > >> <<EOF \
     2>&1 ${ } * ~ .. / /workspace /etc/passwd .env .ssh/id_rsa cd chmod 777 dd of=/dev/vda npm \
     pip install apt-get cargo add python3 -m node -e nc base64 kill -9 eval = -- é dependencies",
);

#[derive(Arbitrary)]
enum Step<'a> {
    Frame(Few<'a, 255>),
    Bytes(Few<'a, 32>),
    Started {
        ids: [u8; 2],
        line: Few<'a, 255>,
        cwd: Few<'a, 8>,
        pipes: [Option<u8>; 2],
    },
    Ended(u8, Option<u8>),
    File(u8, u8, Few<'a, 32>),
    Manifest(u8, Few<'a, 255>),
    /// A shell line, which an agent can have the gate judge.
    Line(Few<'a, 255>),
}

/// Frames for the decoder, and commands and files for the trust score and the gate.
pub fn agent_protocol(input: &[u8]) {
    let (mut decoder, mut judge) =
        (Decoder::<Report>::default(), Judge::new("/workspace", Arc::new([])));
    let id = |number: u8| u64::from(number % 8);
    for step in each(input) {
        match step {
            Step::Frame(Few(body)) => {
                decoder.push(&u32::try_from(body.len()).unwrap().to_le_bytes());
                decoder.push(body);
            }
            Step::Bytes(Few(bytes)) => decoder.push(bytes),
            Step::Started { ids, line, cwd, pipes } => {
                let argv: Vec<_> = SHELL.text(line.0).split('\0').map(String::from).collect();
                let (cwd, [stdin_pipe, stdout_pipe]) =
                    (SHELL.text(cwd.0), pipes.map(|it| it.map(id)));
                let (program, parent) = (id(ids[0]), Some(id(ids[1])));
                let start = Start { program, parent, stdin_pipe, stdout_pipe, ..Start::default() };
                judge.judge(Event::Started(Start { argv: &argv, cwd: Some(&cwd), ..start }));
            }
            Step::Ended(program, code) => {
                judge.judge(Event::Ended { program: id(program), exit_code: code.map(i32::from) });
            }
            Step::File(program, action, path) => {
                use FileAction::{Create, Delete, Read, Rename, Summary, Write};
                let path = &SHELL.text(path.0);
                let action =
                    [Create, Delete, Read, Rename(path), Summary, Write][usize::from(action % 6)];
                judge.judge(Event::File { program: Some(id(program)), action, path });
            }
            Step::Manifest(which, text) => {
                let name = MANIFESTS[usize::from(which) % MANIFESTS.len()];
                judge.read_file(&format!("/workspace/{name}"), &SHELL.text(text.0));
            }
            Step::Line(line) => {
                let (line, cwd) = (SHELL.text(line.0), "/workspace");
                let call =
                    Call { tool: "terminal_exec", command: Some(&line), cwd, ..Call::default() };
                let context =
                    Context { workspace: cwd, secret_paths: &["**/.env".into()], trust: 100 };
                caged_gate::decide(&call, &context, Autonomy::Supervised, &[]);
            }
        }
        drain(&mut decoder);
    }
}

/// What it accepts must mean the same when it is written again.
fn drain(decoder: &mut Decoder<Report>) {
    loop {
        match decoder.pop() {
            Ok(Some(report)) => {
                let mut again = Decoder::<Report>::default();
                again.push(&encode(&report).unwrap());
                assert_eq!(again.pop().unwrap(), Some(report));
            }
            Ok(None) => return,
            Err(_) => return *decoder = Decoder::default(),
        }
    }
}
