//! Which certificates are trusted.

use rcgen::{
    BasicConstraints, CustomExtension, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    NameConstraints, date_time_ymd,
};

use super::{Holder, Session, authority_plan, plan, secure_server};

#[test]
fn the_dates_of_a_trusted_certificate_count_only_when_it_is_shown_as_ones_own() {
    let (root, mut old) = (Holder::authority(), authority_plan("old"));
    old.not_after = date_time_ymd(2001, 1, 1);
    let old = Holder::self_signed(old);
    let (mut server, secure) = secure_server(&root, "");
    server.write_file("ssl.trust.pem", &old.certificate);
    server.start();
    server.wait_for_log(r#"ssl.trustStore.location: out of date: "CN=old""#);
    Session::open(secure, &root.trusted_by(Some(&old.issue("client", &[])))).unwrap();
    Session::open(secure, &root.trusted_by(Some(&old))).unwrap_err();
}

/// Each case is tried with an ordinary certificate, and with one that claims to be an authority,
/// since different code judges those.
#[test]
fn a_chain_is_followed_only_through_sound_authorities() {
    let (root, impostor) = (Holder::authority(), Holder::authority());
    let pinned = Holder::self_signed(plan("pinned", &[]));
    let pinned_authority = Holder::self_signed(authority_plan("pinned authority"));
    let (mut server, secure) = secure_server(&root, "");
    let trusted = [&root, &pinned, &pinned_authority].map(|holder| &*holder.certificate);
    server.write_file("ssl.trust.pem", &trusted.concat());
    server.start();
    let is_trusted =
        |holder: &Holder| Session::open(secure, &root.trusted_by(Some(holder))).is_ok();
    assert!(is_trusted(&pinned) && is_trusted(&pinned_authority));
    assert!(!is_trusted(&Holder::self_signed(plan("pinned", &[]))));

    let middle = |change: fn(&mut _)| {
        let mut plan = authority_plan("middle");
        change(&mut plan);
        root.sign(plan)
    };
    let last_level = middle(|plan| plan.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let issuers = [
        ("root", &root, true),
        ("intermediate", &middle(|_| {}), true),
        ("last level", &last_level, true),
        ("below the last level", &last_level.sign(authority_plan("low")), false),
        ("impostor of the root's name", &impostor, false),
        ("ordinary certificate", &root.issue("ordinary", &[]), false),
        ("pinned certificate", &pinned, false),
        ("expired", &middle(|plan| plan.not_after = date_time_ymd(2001, 1, 1)), false),
        (
            "for other names",
            &middle(|plan| {
                let permitted_subtrees = vec![GeneralSubtree::DnsName("other.example".into())];
                plan.name_constraints =
                    Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
            }),
            false,
        ),
    ];
    for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
        let leaf = |change: fn(&mut _)| {
            let mut plan = plan("client", &["client.example"]);
            plan.is_ca = is_ca;
            change(&mut plan);
            plan
        };
        for (name, issuer, expected) in &issuers {
            assert_eq!(is_trusted(&issuer.sign(leaf(|_| {}))), *expected, "{name}, {is_ca:?}");
        }
        let for_any = leaf(|plan| plan.extended_key_usages.push(ExtendedKeyUsagePurpose::Any));
        assert!(is_trusted(&root.sign(for_any)));
        let faulty = [
            leaf(|plan| plan.not_after = date_time_ymd(2001, 1, 1)),
            leaf(|plan| plan.not_before = date_time_ymd(4001, 1, 1)),
            leaf(|plan| plan.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth)),
            leaf(|plan| {
                let mut unknown = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
                unknown.set_criticality(true);
                plan.custom_extensions.push(unknown);
            }),
        ];
        assert_eq!(faulty.map(|plan| is_trusted(&root.sign(plan))), [false; 4], "{is_ca:?}");
    }
}

#[test]
fn a_common_name_counts_only_without_alternative_names() {
    let authority = Holder::authority();
    for (hosts, is_taken) in [(&[][..], true), (&["other.example"], false)] {
        let (mut server, secure) = secure_server(&authority, "ssl.clientAuth=none");
        server.write_file("ssl.key.pem", &authority.issue("localhost", hosts).key_store());
        server.start();
        assert_eq!(Session::open(secure, &authority.trusted_by(None)).is_ok(), is_taken);
    }
}
