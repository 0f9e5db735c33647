//! Data directories written in each format version still open. A fixture is never rewritten.

use std::fs;
use std::path::Path;

use crate::harness::{Nodes, Server};

#[test]
fn a_data_directory_of_format_1_opens_whole() {
    let mut server = Server::new("");
    for directory in ["state", "wal"] {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
        let copy = server.path("data").join(directory);
        fs::create_dir_all(&copy).unwrap();
        for file in fs::read_dir(fixture.join(directory)).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), copy.join(file.file_name())).unwrap();
        }
    }
    server.start();
    assert!(!server.log().contains("cannot use the snapshot"));

    let client = server.client();
    for root in ["/in-snapshot", "/in-log"] {
        assert_eq!(client.read(root), b"second");
        assert_eq!(client.children(root), ["container", "guarded", "item-0000000000", "ttl"]);
        assert_eq!(client.read(&format!("{root}/ttl")), b"lasting");
        let guarded = client.stat(&format!("{root}/guarded")).unwrap();
        assert_eq!((guarded.aversion, guarded.data_length), (1, 6));
    }
    assert_eq!(client.stat("/in-snapshot").unwrap().mzxid, 0x1_0000_0003);
    assert_eq!(client.stat("/in-log").unwrap().mzxid, 0x2_0000_0003);
}
