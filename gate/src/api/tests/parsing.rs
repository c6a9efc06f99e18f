//! JSON is read in one way only, and is still JSON after an edit.

use proptest::prelude::*;

use super::*;

#[test]
fn what_parsers_may_read_in_two_ways_is_refused() {
    let deep = format!(r#"{{"metadata":{}{}}}"#, "[".repeat(300), "]".repeat(300));
    let nested = format!(
        r#"{{"messages":{}{{}}{}}}"#,
        r#"{"content":"#.repeat(20),
        "}".repeat(20)
    );
    let fields: Vec<_> = (0..200).map(|number| format!(r#""f{number}":1"#)).collect();
    for body in [
        r#"{"tools":[],"tools":[]}"#,
        r#"{"tools":null,"t\u006fols":[]}"#,
        r#"{"tools":[],"Tools":[]}"#,
        r#"{"mcp_servers":null,"mcpServers":[]}"#,
        r#"{"toolſ":[]}"#,
        r#"{"tools\u0000":[]}"#,
        r#"{"tools\ud800":[]}"#,
        r#"{"tools":[{"type":"custom","type":"web_fetch_20250910"}]}"#,
        r#"{"tools":[{"type":["web_fetch_20250910"]}]}"#,
        r#"{"tools":[[{"type":"web_fetch_20250910"}]]}"#,
        "\u{feff}{}",
        "{}{}",
        "{'tools':[]}",
        r#"{"tools":[],}"#,
        "{/**/}",
        "[{}]",
        "",
        &deep,
        &nested,
        &format!("{{{}}}", fields.join(",")),
    ] {
        assert_eq!(
            refusal(Schema::Messages, body),
            Reason::BadRequest,
            "{body}"
        );
    }
    let escaped = r#"{"t\u006fols":[{"\u0074ype":"web\u005ffetch_20250910"}],"model":"\ud83d"}"#;
    assert_eq!(
        edited(Schema::Messages, &[], escaped),
        r#"{"model":"\ud83d"}"#
    );
    let flood = json!({ "tools": vec![json!({ "type": "x" }); 10_001] });
    assert_eq!(
        refusal(Schema::Messages, &flood.to_string()),
        Reason::NotInference
    );
}

/// Trees of the words that the reviews look for.
fn tree() -> impl Strategy<Value = Json> {
    let words = |text: &'static str| prop::sample::select(text.split(' ').collect::<Vec<_>>());
    let leaf = words(
        "url mcp function custom namespace allowed_tools additional_tools configuration_update a:b",
    );
    let names = "tools tool_choice input messages content contents parts functionResponse fileData url \
                 add definition allowed_callers urlContext output";
    let leaf = leaf.prop_map(|kind| json!({ "type": kind }));
    leaf.clone().prop_recursive(6, 48, 3, move |inner| {
        let value = prop_oneof![
            inner.clone(),
            prop::collection::vec(inner, 0..4).prop_map(Json::from)
        ];
        let fields = prop::collection::vec((words(names), value), 0..4);
        (leaf.clone(), fields).prop_map(|(mut object, fields)| {
            for (name, value) in fields {
                object[name] = value;
            }
            object
        })
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_leaves_is_json_that_needs_no_further_edit(tree in tree()) {
        let request = json!({ "tools": tree, "input": [tree], "messages": tree, "contents": [{ "parts": tree }] });
        for schema in [Schema::Messages, Schema::Responses, Schema::Chat, Schema::Contents] {
            for body in [tree.to_string(), format!("{request:#}")] {
                if reviewed(schema, &[], &body).is_ok() {
                    edited(schema, &[], &body);
                }
            }
        }
    }

    #[test]
    fn only_the_tools_and_their_commas_go(tools in prop::collection::vec((any::<bool>(), "[ \n]{0,2}"), 0..8)) {
        let own = r#"{ "name":"caf\u00e9","x":1.50}"#;
        let body = |tools: &mut dyn Iterator<Item = &(bool, String)>| {
            let text = |(is_own, space): &(bool, String)| {
                if *is_own { format!("{space}{own}") } else { format!(r#"{space}{{"type":"x"}}"#) }
            };
            let listed: String = tools.map(text).flat_map(|tool| [",".to_owned(), tool]).collect();
            format!("{{ \"tools\" : [{own}{listed}],\n\"model\":\"\\/\"}} ")
        };
        let left = edited(Schema::Messages, &[], &body(&mut tools.iter()));
        prop_assert_eq!(left, body(&mut tools.iter().filter(|(is_own, _)| *is_own)));
    }
}
