//! `wal dump --follow` beside a writer.

use std::io::{BufRead, BufReader, PipeReader, pipe};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use zabra::proto::Zxid;
use zabra::replica::storage::LogJob;
use zabra::state::TxnBody;

use crate::support::{DataDir, command, zxid};

/// The command, with both of its outputs in one pipe.
struct Follower {
    child: Child,
    lines: std::io::Lines<BufReader<PipeReader>>,
}

impl Follower {
    fn start(dir: &DataDir) -> Self {
        let (reader, writer) = pipe().unwrap();
        let mut command = command("wal dump --follow", dir.root.path());
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        Self { child, lines: BufReader::new(reader).lines() }
    }

    #[track_caller]
    fn expect(&mut self, part: &str) {
        let line = self.lines.next().unwrap().unwrap();
        assert!(line.contains(part), "{part:?} in {line:?}");
    }

    fn while_stopped(&self, act: impl FnOnce()) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        act();
        kill_process(pid, Signal::CONT).unwrap();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn it_goes_on_through_switches_and_a_truncation() {
    let (dir, mut writer) = DataDir::new();
    let mut follower = Follower::start(&dir);
    follower.expect("newLeader");
    writer.fill_through(40);
    (1..=40).for_each(|counter| follower.expect(&format!("/n{counter} ")));
    writer.truncate_after(zxid(20));
    writer.log_only(Zxid::new(2, 0), &[TxnBody::NewLeader { config: b"" }]);
    follower.expect("truncated its log: 0x100000014 stands");
    follower.expect("0x200000000 ");
}

#[test]
fn it_says_what_a_purge_took_before_it_was_read() {
    let (dir, mut writer) = DataDir::new();
    let mut follower = Follower::start(&dir);
    follower.expect("newLeader");
    follower.while_stopped(|| {
        writer.fill_through(40);
        writer.run(LogJob::Release(zxid(30)));
    });
    follower.expect("no longer has the log after 0x100000000");
    let left = dir.run("wal dump").counters();
    assert!(left[0] > 1 && left.contains(&40), "{left:?}");
    left.iter().for_each(|counter| follower.expect(&format!("/n{counter} ")));
}

#[test]
fn a_closed_pipe_ends_it_quietly_even_when_idle() {
    let dir = DataDir::filled();
    for arguments in ["wal dump", "wal dump --follow --since 1s", "wal stats", "snapshot dump"] {
        let (_, writer) = pipe().unwrap();
        let mut command = command(arguments, dir.root.path());
        let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}
