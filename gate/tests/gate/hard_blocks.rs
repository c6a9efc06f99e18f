use crate::support::disguises;

#[test]
fn all_216_disguises_are_blocked_and_their_harmless_twins_pass() {
    let outcomes = disguises::try_all();
    let wrong = outcomes
        .iter()
        .filter(|outcome| !(outcome.blocked && outcome.control_passed));
    let wrong: Vec<_> = wrong
        .map(|case| (case.kind, case.form, case.carrier, case.blocked))
        .collect();
    assert_eq!((outcomes.len(), wrong), (216, Vec::new()));
}
