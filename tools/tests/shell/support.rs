//! Servers of a test's own, and a way to run the command against them.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;
use zabra_launcher::{Addresses, Ensemble};

const PROGRAM: &str = env!("CARGO_BIN_EXE_zabractl");
pub const OPEN: &str = "world:anyone:cdrwa";

pub struct Site {
    pub ensemble: Ensemble,
    /// The commands' home and working directory, and the servers' too.
    pub home: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub bytes: Vec<u8>,
    pub err: String,
}

impl Site {
    pub fn new() -> Self {
        Self::of(1, "")
    }

    pub fn of(size: u16, settings: &str) -> Self {
        let (home, addresses) = (tempfile::tempdir().unwrap(), Addresses::private(size).unwrap());
        let mut ensemble = Ensemble::new(Path::new(PROGRAM), home.path(), &addresses, settings);
        ensemble.start(|| Ok(())).unwrap();
        Self { ensemble, home }
    }

    /// `line` is split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(shlex::split(line).unwrap()).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("ZABRA_SERVER", self.ensemble.connect_string());
        command.env("ZABRA_SESSION_TIMEOUT", "40");
        command
    }

    pub fn spawn(&self, line: &str) -> Child {
        let mut command = self.command(line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let (mut child, input) = (self.spawn(line), input.as_ref());
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            Ran::of(child)
        })
    }

    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, "")
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    /// Runs lines in one session.
    #[track_caller]
    pub fn script(&self, lines: &str) -> String {
        self.feed("", lines).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        self.ok(line).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Creates `root` and the paths, which have parents first, each with one byte.
    pub fn plant(&self, root: &str, paths: impl Iterator<Item = String>) {
        let nodes = [root.into()].into_iter().chain(paths);
        let nodes = nodes.map(|path| json!({"path": path, "acl": [OPEN], "data": "x"}));
        self.feed("import", export_of(root, nodes)).ok();
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.home.path().join(name), contents).unwrap();
    }

    pub fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.home.path().join(name)).unwrap()
    }
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let err = String::from_utf8(output.stderr).unwrap();
        Self { status: output.status.code().unwrap(), bytes: output.stdout, err }
    }

    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!((self.status, &*self.err), (0, ""));
        self.out()
    }

    #[track_caller]
    pub fn fails(self, status: i32, cause: &str) -> Self {
        assert_eq!(self.status, status, "{}", self.err);
        assert!(self.err.contains(cause), "{cause:?} in {:?}", self.err);
        self
    }
}

pub fn export_of(root: &str, nodes: impl IntoIterator<Item = Value>) -> String {
    let mut lines = vec![json!({"type": "export", "format": 1, "root": root})];
    for mut node in nodes {
        node["type"] = "node".into();
        lines.push(node);
    }
    lines.push(json!({"type": "end"}));
    lines.iter().map(|line| format!("{line}\n")).collect()
}
