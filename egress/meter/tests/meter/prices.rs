//! The price list, and an operator's changes to it.

use caged_meter::{Basis, Prices, Tokens};
use jiff::civil::date;

use crate::wire::{TODAY, dollars};

fn input(input: u64) -> Tokens {
    Tokens { input, ..Tokens::default() }
}

#[test]
fn a_price_starts_on_its_day() {
    let rates = |on| Prices::built_in().base_rates("gemini-3.8-flash", on).unwrap();
    assert_eq!(rates(date(2026, 12, 31)), (dollars("0.75"), dollars("3.75")));
    assert_eq!(rates(date(2027, 1, 1)), (dollars("1.5"), dollars("7.5")));
    assert_eq!(Prices::built_in().base_rates("gemini-3.8", TODAY), None);
}

#[test]
fn long_prompts_start_where_each_provider_says() {
    let cost = |model| Prices::built_in().cost(model, &input(200_000), TODAY).0;
    assert_eq!(["gemini-3.1-pro-preview", "grok-4.7"].map(cost), ["0.4", "0.8"].map(dollars));
}

#[test]
fn the_smallest_tier_that_fits_is_charged() {
    let prices = Prices::built_in();
    let sizes =
        [(1, 128), (2, 512), (2, 1024), (1, 1025), (3, 512), (1, 8192), (8, 8192), (64, 99_999)];
    let names = ["micro", "small", "small", "medium", "large", "xlarge", "max", "max"];
    assert_eq!(sizes.map(|(cpus, memory)| prices.compute(cpus, memory).name), names);
    assert_eq!(prices.compute(2, 512).per_minute, dollars("0.002"));
}

#[test]
fn an_operator_changes_only_what_the_file_names() {
    let prices = Prices::with_overrides(
        r#"
        dated = 2027-02-01
        compute.small = 0
        model = [
            { names = ["llama"], input = 0, output = 0 },
            { names = ["gpt-4o"], from = 2027-01-01, input = "$1.50", output = 2 },
            { names = ["dear"], input = 100, output = 1 },
        ]"#,
    )
    .unwrap();
    assert_eq!(prices.dated(), date(2027, 2, 1));
    let minute = |cpus| prices.compute(cpus, 512).per_minute;
    assert_eq!([1, 2].map(minute), ["0.001", "0"].map(dollars));
    let million = |model, on| prices.cost(model, &input(1_000_000), on);
    assert_eq!(million("llama", TODAY), (dollars("0"), Basis::Listed));
    assert_eq!(million("gpt-4o", TODAY).0, dollars("2.5"));
    assert_eq!(million("gpt-4o", date(2027, 1, 1)).0, dollars("1.5"));
    assert_eq!(million("llama2", TODAY), (dollars("100"), Basis::Fallback));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let model = "[[model]]\nnames = [\"a\"]\ninput = 1\n";
    let mistakes = [
        (format!("{model}output = -1"), "line 4: give an amount of dollars"),
        (format!("{model}ouput = 1"), "line 4: unknown field `ouput`, expected one of"),
        (format!("\n{model}"), "line 2: missing field `output`"),
        (format!("{model}output = 1\nfrom = 5"), "line 5: give a date"),
        (format!("{model}output = 1\n").repeat(2), "line 6: a is priced twice"),
        ("[compute]\nhuge = 1".into(), "line 2: no compute tier is called huge: use micro"),
        ("[speeds]\nfast = 0".into(), "line 2: give a multiplier above zero"),
        ("[fallback]\ninput = 0\noutput = 0".into(), "line 1: the fallback cannot be free"),
    ];
    for (text, expected) in mistakes {
        let error = Prices::with_overrides(&text).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
