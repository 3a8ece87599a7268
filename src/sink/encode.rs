//! Encodes writes as Redis commands. JSON is only ever written at the root, where all servers agree.

use crate::engine::{Action, Expiry, Retraction, Write};
use crate::record::{Object, Value, encode};
use crate::redis::Packed;
use crate::spec::DataType;

const MERGE_IF_THERE: &str =
    "if redis.call('EXISTS', KEYS[1]) == 1 then return redis.call('JSON.MERGE', KEYS[1], '$', ARGV[1]) end";
const REFUSE_AS_TOO_LARGE: &str = "return redis.error_reply('ERR a value is too large for proto-max-bulk-len')";
const KEEP_ONLY_FIELDS: &str = include_str!("keep_only_fields.lua");
const RETRACT: &str = include_str!("retract.lua");
const SPLICE: &str = concat!(include_str!("members.lua"), include_str!("splice.lua"));
const PRUNE: &str = concat!(include_str!("members.lua"), include_str!("prune.lua"));

/// Reuses its buffers from one command to the next.
#[derive(Default)]
pub struct Encoder {
    command: Packed,
    text: String,
    max_argument_bytes: Option<usize>,
}

impl Encoder {
    pub fn with_limit(max_argument_bytes: usize) -> Encoder {
        Encoder { max_argument_bytes: Some(max_argument_bytes), ..Encoder::default() }
    }

    /// With `is_repeat`, leaves out what must not happen twice.
    pub fn encode(&mut self, write: &Write, is_repeat: bool, emit: &mut impl FnMut(&Packed)) {
        let limit = self.max_argument_bytes.unwrap_or(usize::MAX);
        // The server would end the connection. It is made to refuse this write alone instead.
        self.encode_action(write, is_repeat, &mut |command| match command.longest_argument() <= limit {
            true => emit(command),
            false => emit(Packed::default().arg("EVAL").arg(REFUSE_AS_TOO_LARGE).arg("0")),
        });
    }

    fn encode_action(&mut self, write: &Write, is_repeat: bool, emit: &mut impl FnMut(&Packed)) {
        let key = write.key;
        match write.action {
            Action::Keep => {}
            Action::DeleteKey => emit(self.start("DEL", key)),
            Action::Retract(retraction) => emit(self.retract(key, write.data_type, retraction)),
            Action::HashMerge(fields) => {
                self.set_fields(key, fields, emit);
                if fields.values().any(Value::is_null) {
                    self.start("HDEL", key);
                    emit(self.names(fields, Value::is_null));
                }
            }
            Action::HashReplace(fields) if fields.values().any(Value::holds_unavailable) => {
                self.script(KEEP_ONLY_FIELDS, key);
                emit(self.names(fields, |value| !value.is_null()));
                self.set_fields(key, fields, emit);
            }
            Action::HashReplace(fields) => {
                emit(self.start("DEL", key));
                self.set_fields(key, fields, emit);
            }
            Action::JsonMerge(patch) => self.merge(key, patch, emit),
            Action::JsonPrune(nulls) => {
                self.script(PRUNE, key);
                emit(self.encoded(|text| encode::push_json(nulls.into(), text)));
            }
            Action::JsonSet { document, kept_levels: 0 } if !Value::from(document).holds_unavailable() => {
                self.start("JSON.SET", key).arg("$");
                emit(self.encoded(|text| encode::push_json(document.into(), text)));
            }
            Action::JsonSet { document, kept_levels } => {
                self.script(SPLICE, key).number(kept_levels);
                emit(self.encoded(|text| encode::push_json_with_holes(document.into(), Some("?"), text)));
            }
            Action::SetString(value) => {
                self.start("SET", key);
                emit(self.field(value));
            }
            Action::AddMember(member) => emit(self.start("SADD", key).arg(member)),
            Action::RemoveMember(member) => emit(self.start("SREM", key).arg(member)),
            Action::AddScored { member, score } => {
                self.start("ZADD", key);
                emit(self.field(Value::Float(score)).arg(member));
            }
            Action::RemoveScored(member) => emit(self.start("ZREM", key).arg(member)),
            // A key of another type is refused again, so that its record is still rejected.
            Action::Append { .. } if is_repeat => emit(self.start("XLEN", key)),
            Action::Append { fields, maxlen } => {
                // Kvrocks has no approximate cap.
                let command = self.start("XADD", key);
                maxlen.into_iter().fold(command, |command, maxlen| command.arg("MAXLEN").number(maxlen)).arg("*");
                emit(self.pairs(fields.iter()));
            }
        }
        match write.expiry {
            Expiry::Unchanged => {}
            Expiry::Never => emit(self.start("PERSIST", key)),
            Expiry::Seconds(seconds) => emit(self.start("EXPIRE", key).number(seconds)),
        }
    }

    /// The key may have the new definition's type by now, and is then left alone.
    fn retract(&mut self, key: &str, data_type: DataType, retraction: Retraction) -> &mut Packed {
        let type_name = data_type.in_redis();
        let removal = match data_type {
            DataType::Set => "SREM",
            DataType::SortedSet => "ZREM",
            _ => "HDEL",
        };
        match retraction {
            Retraction::Key => self.script(RETRACT, key).arg(type_name).arg("DEL"),
            Retraction::Member(member) => self.script(RETRACT, key).arg(type_name).arg(removal).arg(member),
            Retraction::Fields(nulls) if data_type == DataType::Json => {
                self.script(PRUNE, key);
                self.encoded(|text| encode::push_json(nulls.into(), text)).arg("retract")
            }
            Retraction::Fields(nulls) => {
                self.script(RETRACT, key).arg(type_name).arg(removal);
                self.names(nulls, Value::is_null)
            }
        }
    }

    fn set_fields(&mut self, key: &str, fields: Object, emit: &mut impl FnMut(&Packed)) {
        let mut known =
            fields.iter().filter(|(_, value)| !matches!(value, Value::Null | Value::Unavailable)).peekable();
        if known.peek().is_some() {
            self.start("HSET", key);
            emit(self.pairs(known));
        }
    }

    fn merge(&mut self, key: &str, patch: Object, emit: &mut impl FnMut(&Packed)) {
        let removes = any_member(patch, &Value::is_null);
        if stores_something(patch) {
            let replaces = any_member(patch, &is_whole);
            // On a missing key, a patch is stored as it is, nulls included.
            if removes || replaces {
                emit(self.start("JSON.MERGE", key).arg("$").arg("{}"));
            }
            if replaces {
                self.start("JSON.MERGE", key).arg("$");
                emit(self.encoded(|text| push_removal_of_whole(patch, text)));
            }
            self.start("JSON.MERGE", key).arg("$");
        } else if removes {
            self.script(MERGE_IF_THERE, key);
        } else {
            return;
        }
        emit(self.encoded(|text| encode::push_json(patch.into(), text)));
    }

    fn start(&mut self, name: &str, key: &str) -> &mut Packed {
        self.command.clear();
        self.command.arg(name).arg(key)
    }

    /// Not EVALSHA, whose NOSCRIPT would fail one write in the middle of a transaction.
    fn script(&mut self, script: &str, key: &str) -> &mut Packed {
        self.start("EVAL", script).arg("1").arg(key)
    }

    fn names<'a>(&mut self, fields: Object<'a>, is_named: impl Fn(Value<'a>) -> bool) -> &mut Packed {
        fields
            .iter()
            .filter(|(_, value)| is_named(*value))
            .fold(&mut self.command, |command, (name, _)| command.arg(name))
    }

    fn pairs<'a>(&mut self, fields: impl Iterator<Item = (&'a str, Value<'a>)>) -> &mut Packed {
        for (name, value) in fields {
            self.command.arg(name);
            self.field(value);
        }
        &mut self.command
    }

    fn field(&mut self, value: Value) -> &mut Packed {
        match value {
            Value::Text(text) | Value::Decimal(text) | Value::IsoTime(text) => self.command.arg(text),
            Value::Int(int) | Value::Time(int, _) => self.command.number(int),
            other => self.encoded(|text| encode::push_field(other, text)),
        }
    }

    fn encoded(&mut self, push: impl FnOnce(&mut String)) -> &mut Packed {
        self.text.clear();
        push(&mut self.text);
        self.command.arg(&self.text)
    }
}

fn is_whole(value: Value) -> bool {
    value.as_object().is_some_and(Object::is_whole)
}

/// Looks into objects and not into arrays, as a merge does.
fn any_member<'a>(object: Object<'a>, test: &impl Fn(Value<'a>) -> bool) -> bool {
    object.values().any(|value| test(value) || value.as_object().is_some_and(|inner| any_member(inner, test)))
}

pub(super) fn stores_something(patch: Object) -> bool {
    any_member(patch, &|value| match value {
        Value::Null | Value::Unavailable => false,
        Value::Object(object) => object.is_whole() || object.is_empty(),
        _ => true,
    })
}

/// A patch with a null in the place of each whole object.
fn push_removal_of_whole(patch: Object, out: &mut String) {
    let objects = patch.iter().filter_map(|(name, value)| Some((name, value.as_object()?)));
    out.push('{');
    for (index, (name, object)) in
        objects.filter(|(_, inner)| inner.is_whole() || any_member(*inner, &is_whole)).enumerate()
    {
        out.push_str(if index > 0 { "," } else { "" });
        encode::push_json(name.into(), out);
        out.push(':');
        if object.is_whole() { out.push_str("null") } else { push_removal_of_whole(object, out) }
    }
    out.push('}');
}
