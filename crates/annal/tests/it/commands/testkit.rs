use std::panic::catch_unwind;

use annal::testkit::given;

use super::*;

fn seventy() -> annal::testkit::Given<Account> {
    given([Opened, Deposited { cents: 70 }])
}

#[test]
fn decisions_are_tested_with_no_store() {
    seventy().when(withdraw(70)).then([Withdrawn { cents: 70 }]);
    seventy().when(withdraw(71)).then_refused("only 70");
    seventy().when(|_| Decided::Ok(vec![])).then_nothing();
    seventy()
        .and(given::<Account>([]))
        .when(|(from, to)| Ok((withdraw(5)(from)?, deposit(5)(to)?)))
        .then((vec![Withdrawn { cents: 5 }], vec![Deposited { cents: 5 }]));
}

#[test]
fn a_failure_shows_both_sides() {
    let cases: [(fn(), &str); 5] = [
        (
            || seventy().when(withdraw(5)).then([Withdrawn { cents: 6 }]),
            "first difference: expected `cents: 6,`, got `cents: 5,`",
        ),
        (
            || seventy().when(withdraw(71)).then([Opened]),
            r#"but got: a refusal that says "only 70 left""#,
        ),
        (
            || _ = seventy().when(withdraw(71)).then_refused("closed"),
            r#"expected: a refusal that says "closed""#,
        ),
        (|| _ = seventy().when(withdraw(5)).then_refused(""), "but got: [\n    Withdrawn"),
        (|| seventy().when(withdraw(5)).then_nothing(), "expected: no events"),
    ];
    for (case, expected) in cases {
        let message = catch_unwind(case).unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains(expected), "{message}");
    }
}
