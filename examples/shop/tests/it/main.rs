//! The shop through its public API, and its tour.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod checkout;
mod hardship;

use shop::Basket;

const CUSTOMER: &str = "customer@example.com";

fn basket(lines: &[(&str, u32)]) -> Basket {
    lines.iter().map(|&(item, units)| (item.to_owned(), units)).collect()
}

#[test]
fn the_tour_shows_each_way_that_an_order_ends() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_shop")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    for line in [
        "order 1: Confirmed, Paid(2450)",
        r#"order 2: Cancelled("teapot is out of stock"), Unpaid"#,
        "shelf: 2\n    order 3: Cancelled(\"it was not paid for in time\"), Refunded",
        "Thank you for order-1. You paid 24.50.",
    ] {
        assert_eq!(text.matches(line).count(), 1, "{line} in {text}");
    }
}
