//! The command, and a blocking client.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use zabra::proto::Zxid;
use zabra_recipes::zookeeper_client::{Acls, Client, CreateMode};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_zabractl");
/// Only a failure ever takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn wait<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("no answer")
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}

pub fn command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.current_dir(directory).env_clear().args(arguments.split_whitespace());
    command
}

/// Returns all that it printed.
#[track_caller]
pub fn run(directory: &Path, arguments: &str, status: i32) -> String {
    let output = command(directory, arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{arguments}: {text}");
    text
}

pub fn connect(servers: &str) -> Client {
    wait(Client::connector().with_session_timeout(PATIENCE).connect(servers)).unwrap()
}

#[track_caller]
pub fn create(client: &Client, path: &str, mode: CreateMode) -> Zxid {
    let (stat, _) = wait(client.create(path, b"", &mode.with_acls(Acls::anyone_all()))).unwrap();
    Zxid(stat.czxid as u64)
}

/// The root's children but for `zookeeper`, sorted and joined by blanks.
pub fn top_names(server: &str) -> String {
    let mut names = wait(connect(server).list_children("/")).unwrap();
    names.retain(|name| name != "zookeeper");
    names.sort();
    names.join(" ")
}
