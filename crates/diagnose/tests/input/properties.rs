//! What holds for any input. The seed is fixed, so a failure repeats.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::sources::{gzip, tar, zip};
use crate::{HEAD, objects, piped};

fn value() -> impl Strategy<Value = Value> {
    let text = "[ -~\n\té😀]{0,12}";
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text.prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(text, inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn samples() -> Vec<Vec<u8>> {
    let yaml = format!("{HEAD}a: &a {{b: [1, 0x2, 'c']}}\nd:\n  <<: *a\n  e: !!str |\n    f\n---\n{HEAD}");
    let json = r#"{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "a"}}]} []"#;
    vec![yaml.into(), json.into(), tar(), gzip(&tar()), zip("/")]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_survives_as_json_and_as_yaml(value in value()) {
        let object = json!({"apiVersion": "v1", "kind": "X", "metadata": {"name": "a"}, "v": value});
        for text in [format!("{object}"), format!("{object:#}"), format!("---\n{object:#}")] {
            prop_assert_eq!(&objects(text.replace('\n', "\r\n")), std::slice::from_ref(&object));
        }
    }

    #[test]
    fn damaged_input_gives_named_objects_or_one_printable_line(
        mut bytes in select(samples()),
        edits in prop::collection::vec(
            (any::<Index>(), prop_oneof![any::<u8>(), select(&b"\n\t :-[]{}&*!|>'\"#%,\\"[..])]),
            1..6,
        ),
    ) {
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        match piped(bytes) {
            Ok(found) => prop_assert!(found.iter().all(|one| one.object["metadata"]["name"].is_string())),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{:?}", error),
        }
    }
}
