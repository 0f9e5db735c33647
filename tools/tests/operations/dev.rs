//! `zabractl dev`, used as its own output says.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use zabra_launcher::Addresses;
use zabra_recipes::zookeeper_client::{Acls, CreateMode, Error};

use crate::support::{command, connect, create, eventually, run, top_names, wait};

struct Dev {
    process: Child,
    servers: String,
    auth_file: PathBuf,
}

fn place() -> String {
    let first = Addresses::private(3).unwrap()[0].client;
    format!("--address {} --port {} -Dquorum.timeoutMs=5000", first.ip(), first.port())
}

impl Dev {
    fn start(home: &Path, options: &str) -> Self {
        let mut command = command(home, &format!("dev {options}"));
        let mut process = command.env("TMPDIR", home).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let line = lines.find(|line| line.contains("export")).expect("it ended");
        let value = |name| line.split_once(name).unwrap().1.split(' ').next().unwrap();
        let auth_file = value("ZABRA_AUTH_FILE=").trim_matches('\'').into();
        Self { process, servers: value("ZABRA_SERVER=").into(), auth_file }
    }

    fn end(&mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        let status = self.process.wait().unwrap();
        for address in self.servers.split(',') {
            let address: SocketAddr = address.parse().unwrap();
            eventually("its servers are gone", || TcpStream::connect(address).err());
        }
        status.code()
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

#[test]
fn it_keeps_its_data_and_starts_on_restored_directories() {
    let (home, place) = (TempDir::new().unwrap(), place());
    let home = home.path();
    let mut dev = Dev::start(home, &place);
    assert_eq!(dev.servers.split(',').count(), 3);
    assert!(run(home, &format!("dev {place}"), 2).contains("another --port"));
    assert!(run(home, &format!("dev {}", self::place()), 2).contains("is in use"));

    let client = connect(&dev.servers);
    let read_only = CreateMode::Persistent.with_acls(Acls::anyone_read());
    wait(client.create("/kept", b"", &read_only)).unwrap();
    assert_eq!(wait(client.set_data("/kept", b"", None)), Err(Error::NoAuth));
    assert_eq!(dev.auth_file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    wait(client.auth("digest", fs::read(&dev.auth_file).unwrap().trim_ascii())).unwrap();
    wait(client.set_data("/kept", b"", None)).unwrap();
    let backup = format!("backup file --server {}", dev.servers);
    assert!(run(home, &backup, 2).contains("credentials"));
    fs::write(home.join("wrong.auth"), "super:wrong").unwrap();
    assert!(run(home, &format!("{backup} --auth-file wrong.auth"), 2).contains("refuses"));
    assert_eq!(home.read_dir().unwrap().count(), 2);
    run(home, &format!("{backup} --auth-file zabra-dev/super.auth"), 0);
    assert_eq!(home.join("file").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    create(&client, "/later", CreateMode::Persistent);
    assert_eq!(dev.end(Signal::INT), Some(0));

    assert!(run(home, &format!("dev {place} --size 1"), 2).contains("another size"));
    let mut dev = Dev::start(home, &place);
    assert_eq!(top_names(&dev.servers), "kept later");
    assert_eq!(dev.end(Signal::KILL), None);

    fs::remove_dir_all(home.join("zabra-dev")).unwrap();
    run(home, "restore file zabra-dev/1 zabra-dev/2 zabra-dev/3", 0);
    assert_eq!(top_names(&Dev::start(home, &place).servers), "kept");
}

#[test]
fn a_temporary_one_leaves_nothing() {
    let home = TempDir::new().unwrap();
    let mut dev = Dev::start(home.path(), &format!("{} --temporary --size 1", place()));
    create(&connect(&dev.servers), "/node", CreateMode::Persistent);
    assert!(dev.auth_file.starts_with(&home));
    assert_eq!(dev.end(Signal::TERM), Some(0));
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_bad_setting_is_explained_in_the_servers_words() {
    let home = TempDir::new().unwrap();
    let output = run(home.path(), &format!("dev {} -DtickTime=soon", place()), 2);
    assert!(output.contains("tickTime") && output.lines().count() == 1, "{output}");
}
