//! Commands from a pipe.

use crate::support::Site;

#[test]
fn lines_share_a_session_and_a_directory() {
    let site = Site::new();
    let lines = r#"
        # A comment.
        create '/my app'
        cd /my\ app
        create -e lock "it's"
        pwd
        getEphemerals /
        addauth digest ann:secret
        create ../private x auth::cdrwa
        get /private
        quit
        create /never
    "#;
    assert_eq!(site.script(lines), "/my app\n/my app/lock\n/my app\n/my app/lock\n/private\nx");
    assert_eq!(site.ok("ls '/my app'") + &site.ok("ls"), "my app\nprivate\nzookeeper\n");
    assert!(site.script("addauth digest ann:secret\nwhoami").contains("digest ann\n"));
    assert!(site.script("help").contains("getAllChildrenNumber"));
}

#[test]
fn the_first_failure_ends_a_script() {
    let site = Site::new();
    site.feed("shell", "create /a\ncreate /a\ncreate /b").fails(4, "line 2: \"/a\"");
    site.run("stat /b").fails(3, "no such node");
    site.feed("", "cd /b").fails(3, "no such node");
    site.feed("", "get '/a").fails(2, "quote");
    site.feed("", "craete /a").fails(2, "'create'");
    site.feed("", "set /a -f -\nget /a").fails(2, "name a file");
    site.feed("", "addauth nothing ann:secret").fails(6, "credentials");
    assert!(!site.feed("", "addauth digest ann secret").fails(2, "help").err.contains("secret"));
}
