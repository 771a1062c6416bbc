//! No text hangs, exhausts memory, overflows the stack or panics.

use muster_expr::{Jq, JsonPath, TooCostly};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::cel::run;

#[test]
fn costly_cel_is_stopped() {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    for source in [
        format!("{}true{} || true", format!("{ten}.all(n, ").repeat(9), ")".repeat(9)),
        format!("['aaaaaaaa']{}", ".map(s, s + s)".repeat(40)),
        format!("[1]{} == []", ".map(l, [l, l])".repeat(40)),
        format!("'aaaaaaaaaa'{}", ".replace('a', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa')".repeat(12)),
        format!("['aaaaaaaa']{}.map(s, s.split('').join(s))", ".map(s, s + s)".repeat(12)),
        format!("['aaaaaaaa']{}.map(s, s.findAll('.*b|a'))", ".map(s, s + s)".repeat(10)),
    ] {
        assert!(run(&source).unwrap_err().message.contains("cost limit"), "{source}");
    }
    assert!(run("'a'.matches('(a{1000}){1000}')").unwrap_err().message.contains("too large"));
}

#[test]
fn deep_or_long_cel_is_refused_and_the_deepest_allowed_runs() {
    let shapes: [fn(usize) -> String; 7] = [
        |n| format!("{}1{}", "(".repeat(n), ")".repeat(n)),
        |n| format!("{}1{}", "dyn(".repeat(n), ")".repeat(n)),
        |n| format!("{}1{}", "[".repeat(n), "]".repeat(n)),
        |n| format!("1{}", "+1".repeat(n)),
        |n| format!("{}1", "1>2?1:".repeat(n)),
        |n| format!("[1]{}", ".map(n,n)".repeat(n)),
        |n| format!("{}true{}", "[1].all(n,".repeat(n), ")".repeat(n)),
    ];
    for shape in shapes {
        let (depth, error) = (1..200).find_map(|n| Some((n, run(&shape(n)).err()?))).unwrap();
        assert!(depth > 25 && error.message.contains("nest at most"), "{}: {error}", shape(depth));
        assert!(run(&shape(1000)).unwrap_err().message.contains("nest at most"));
    }
    assert_eq!(run(&["1 == 1"; 1000].join(" && ")), Ok(json!(true)));
    assert!(run(&" ".repeat(20_000)).unwrap_err().message.contains("bytes long"));
    let wrapped = format!("[1]{}", ".map(n, [[[[[[[[[[n]]]]]]]]]])".repeat(20));
    assert!(run(&wrapped).unwrap_err().message.contains("a value may nest"));
}

#[test]
fn paths_that_multiply_their_matches_stay_bounded() {
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(JsonPath::parse(&"[0,0]".repeat(100)).unwrap().select(&deep), [&json!(1)]);
    assert_eq!(JsonPath::parse(&"..*".repeat(50)).unwrap().select(&deep).len(), 51);
    assert_eq!(Jq::parse(&["(., .)"; 60].join("|")).unwrap().locate(&deep), Err(TooCostly));
    assert!(Jq::parse(&"(".repeat(2000)).unwrap_err().message.contains("nest at most"));
}

fn soup(words: &'static str) -> impl Strategy<Value = String> {
    let words: Vec<_> = words.split(' ').chain([" ", "\n"]).collect();
    prop::collection::vec(select(words), 0..10).prop_map(|words| words.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_cel_yields_a_value_or_a_message(
        source in soup(r#"object . .? ( ) [ ] { } , : ? ' " ''' \ \u \x \0 \U ` r b 1 0x 1e u - ! + && é 𝄞 // has( .map( .all(n, n in"#),
    ) {
        prop_assert!(run(&source).err().is_none_or(|error| !error.message.is_empty()));
    }

    #[test]
    fn any_call_yields_a_value_or_a_message(
        name in select("charAt indexOf lastIndexOf substring split replace findAll format getHours add".split(' ').collect::<Vec<_>>()),
        values in prop::collection::vec(select(vec![
            "''", "'é𝄞a'", "'%.é'", "'%é'", "-1", "0", "2", "9223372036854775807", "[1]", "timestamp(0)", "quantity('1e29')",
        ]), 2..5),
    ) {
        let source = format!("({}).{name}({})", values[0], values[1..].join(","));
        prop_assert!(run(&source).err().is_none_or(|error| !error.message.is_empty()));
    }

    #[test]
    fn any_path_is_followed_or_refused_within_its_text(
        text in soup(r#". .. spec containers [ ] ( ) ?( @ * , : -1 0 -9223372036854775808 ' " \ \u é == | select( { }"#),
    ) {
        let (object, end) = (crate::paths::object(), text.chars().count() + 1);
        match JsonPath::parse(&text) {
            Ok(path) => prop_assert_eq!(path.select(&object).len(), path.locate(&object).len()),
            Err(error) => prop_assert!(error.column <= end),
        }
        match Jq::parse(&text) {
            Ok(jq) => prop_assert!(jq.locate(&object).is_ok()),
            Err(error) => prop_assert!(error.column <= end),
        }
    }
}
