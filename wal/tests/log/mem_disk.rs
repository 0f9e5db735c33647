//! The simulated disk loses what a real one may, or the other tests would prove little.

use zabra_wal::{Disk, DiskFile, MemDisk};

use crate::support::*;

#[test]
fn a_crash_keeps_any_subset_of_unflushed_sectors() {
    let disk = MemDisk::new("data");
    disk.replace_file("file", &[1; 1536]).unwrap();
    let file = disk.open_writable("file").unwrap();
    file.write_at(0, &[2; 1536]).unwrap();
    let mut sectors = [true, false, true].into_iter();
    disk.crash(&mut || sectors.next().unwrap());
    assert_eq!(read(&disk, "file"), [[2; 512], [1; 512], [2; 512]].concat());
    file.sync().unwrap_err();
}

#[test]
fn a_crash_loses_unsynced_names() {
    let disk = MemDisk::new("data");
    disk.replace_file("removed", b"1").unwrap();
    disk.replace_file("renamed", b"2").unwrap();
    disk.remove("removed").unwrap();
    disk.rename("renamed", "other").unwrap();
    disk.create("created").unwrap().sync().unwrap();
    power_cut(&disk);
    assert_eq!(disk.list().unwrap(), ["removed", "renamed"]);
    disk.wipe();
    assert_eq!(disk.read_file("removed", 1).unwrap(), None);
}

#[test]
fn a_retried_flush_succeeds_and_saves_nothing() {
    let disk = MemDisk::new("data");
    disk.replace_file("file", b"old").unwrap();
    let file = disk.open_writable("file").unwrap();
    file.write_at(0, b"new").unwrap();
    disk.fail_flush_after(0);
    file.sync().unwrap_err();
    file.sync().unwrap();
    assert_eq!(read(&disk, "file"), b"new");
    disk.crash(&mut || true);
    assert_eq!(read(&disk, "file"), b"old");
}
