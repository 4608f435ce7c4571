//! Tells a judge a story.

use caged_trust::{Event, Exemption, FileAction, Flow, Judge, ProgramId, RuleFile, Start};

pub struct Session {
    pub judge: Judge,
    last: ProgramId,
    verdicts: Vec<String>,
}

/// All of a start but its command line.
#[derive(Clone, Copy, Default)]
pub struct How<'a> {
    pub parent: Option<ProgramId>,
    pub executable: Option<&'a str>,
    pub stdin: Option<u64>,
    pub stdout: Option<u64>,
    pub exemption: Option<Exemption>,
}

pub fn under(parent: ProgramId) -> How<'static> {
    How { parent: Some(parent), ..How::default() }
}

impl Session {
    pub fn new() -> Self {
        Self::with_rules("")
    }

    pub fn with_rules(text: &str) -> Self {
        let rules = text.parse::<RuleFile<String>>().unwrap().rules;
        Self { judge: Judge::new("/workspace", rules.into()), last: 0, verdicts: Vec::new() }
    }

    pub fn tell(&mut self, event: Event<'_>) {
        let verdict = self.judge.judge(event);
        self.verdicts.extend(verdict.map(|it| format!("{} {} {}", it.rule, it.points, it.target)));
    }

    pub fn run(&mut self, line: &str) -> ProgramId {
        self.start(line, How::default())
    }

    pub fn start(&mut self, line: &str, how: How<'_>) -> ProgramId {
        self.last += 1;
        self.tell(Event::Started(Start {
            program: self.last,
            parent: how.parent,
            argv: &shlex::split(line).unwrap(),
            executable: how.executable,
            cwd: Some("/workspace"),
            stdin_file: None,
            stdin_pipe: how.stdin,
            stdout_pipe: how.stdout,
            exemption: how.exemption,
        }));
        self.last
    }

    pub fn end(&mut self, program: ProgramId, code: i32) {
        self.tell(Event::Ended { program, exit_code: Some(code) });
    }

    pub fn file(&mut self, program: ProgramId, action: FileAction<'_>, path: &str) {
        self.tell(Event::File { program: Some(program), action, path });
    }

    /// A lookup, and the two events of a long connection.
    pub fn reach(&mut self, host: &str, denial: Option<&str>) {
        for is_lookup in [true, false, false] {
            self.tell(Event::Flow(Flow { host, is_lookup, denial, ..Flow::default() }));
        }
    }

    /// The verdicts since the last call.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.verdicts).join("; ")
    }
}
