//! Reads what a type declares about its events, and refuses what could not be stored faithfully.

use std::collections::HashSet;

use proc_macro2::TokenTree;
use syn::{
    Attribute, Data, DeriveInput, Error, ExprPath, Fields, Ident, LitInt, LitStr, Member, Result,
    Token, Type, ext::IdentExt, meta::ParseNestedMeta, parse::Parse,
};

/// One type of event: a variant, or the whole of a struct.
pub struct Kind {
    pub variant: Option<Ident>,
    pub is_unit: bool,
    /// What a variant such as `Paid(Payment)` holds.
    pub holds: Option<Type>,
    pub name: String,
    pub options: Options,
    /// Each tagged field, with the text before its value.
    pub tagged: Vec<(Member, String)>,
}

#[derive(Clone, Default)]
pub struct Options {
    name: Option<String>,
    pub aliases: Vec<String>,
    pub version: Option<u32>,
    pub ignore_unknown_fields: bool,
    pub tag_functions: Vec<ExprPath>,
    pub upcasters: Option<ExprPath>,
    pub codec: Option<Type>,
}

pub fn read(input: &DeriveInput) -> Result<Vec<Kind>> {
    let outer = Options::default().with(&input.attrs)?;
    let refuse = |message| Err(Error::new_spanned(&input.ident, message));
    if outer.upcasters.is_some() && !input.generics.params.is_empty() {
        return refuse("a type with `upcasters` cannot be generic: they are built once for it");
    }
    let kinds = match &input.data {
        Data::Struct(data) => vec![kind(&input.ident, false, &data.fields, outer)?],
        Data::Union(_) => return refuse("an event is an enum or a struct"),
        Data::Enum(data) if data.variants.is_empty() => {
            return refuse("an enum of events needs a variant");
        }
        Data::Enum(data) => {
            if outer.name.is_some() || outer.version.is_some() || !outer.aliases.is_empty() {
                return refuse("`name`, `alias` and `version` go on each variant of an enum");
            }
            let reshaping = ["tag", "content", "untagged", "from", "try_from", "into"];
            refuse_serde(&input.attrs, &reshaping)?;
            let kinds = data.variants.iter().map(|variant| {
                let hiding =
                    ["skip", "skip_serializing", "skip_deserializing", "untagged", "other"];
                refuse_serde(&variant.attrs, &hiding)?;
                if let Some(function) = Options::default().with(&variant.attrs)?.upcasters {
                    let message = "`upcasters` goes on the enum, and serves all its variants";
                    return Err(Error::new_spanned(function, message));
                }
                kind(&variant.ident, true, &variant.fields, outer.clone().with(&variant.attrs)?)
            });
            kinds.collect::<Result<_>>()?
        }
    };
    let mut seen = HashSet::new();
    for kind in &kinds {
        let mut names = [&kind.name].into_iter().chain(&kind.options.aliases);
        if let Some(name) = names.find(|&name| !seen.insert(name)) {
            let place = kind.variant.as_ref().unwrap_or(&input.ident);
            return Err(Error::new_spanned(place, format!("the type {name:?} is declared twice")));
        }
    }
    Ok(kinds)
}

fn kind(ident: &Ident, is_variant: bool, fields: &Fields, options: Options) -> Result<Kind> {
    if matches!(fields, Fields::Unnamed(_)) && fields.len() != 1 {
        return Err(Error::new_spanned(
            fields,
            "name these fields: stored events outlive their order",
        ));
    }
    let holds = fields.iter().find(|field| field.ident.is_none()).map(|field| field.ty.clone());
    if is_variant && options.codec.is_some() && holds.is_none() {
        let message = format!("with a `codec`, a variant holds one message: `{ident}({ident})`");
        return Err(Error::new_spanned(ident, message));
    }
    let mut tagged = Vec::new();
    for (field, member) in fields.iter().zip(fields.members()) {
        for attribute in named(&field.attrs, "event") {
            attribute.parse_nested_meta(|meta| {
                if meta.path.is_ident("personal") {
                    return meta.value().map_or(Ok(()), |value| value.parse::<LitStr>().map(drop));
                }
                let prefix = match &field.ident {
                    _ if !meta.path.is_ident("tag") => {
                        return Err(meta.error("a field takes `tag` or `personal`"));
                    }
                    _ if meta.input.peek(Token![=]) => name(&meta.value()?.parse()?)?,
                    Some(ident) => ident.unraw().to_string(),
                    None => {
                        return Err(meta.error("this field has no name: use `tag = \"prefix\"`"));
                    }
                };
                tagged.push((member.clone(), prefix));
                Ok(())
            })?;
        }
    }
    Ok(Kind {
        variant: is_variant.then(|| ident.clone()),
        is_unit: matches!(fields, Fields::Unit),
        holds,
        name: options.name.clone().unwrap_or_else(|| ident.unraw().to_string()),
        options,
        tagged,
    })
}

impl Options {
    fn with(mut self, attributes: &[Attribute]) -> Result<Self> {
        let mut given = HashSet::new();
        for attribute in named(attributes, "event") {
            attribute.parse_nested_meta(|meta| {
                let option = meta.path.require_ident()?.to_string();
                match option.as_str() {
                    "name" | "version" | "upcasters" | "codec" if !given.insert(option.clone()) => {
                        return Err(meta.error(format!("`{option}` is given twice")));
                    }
                    "name" => self.name = Some(name(&value(&meta, "name = \"Opened\"")?)?),
                    "version" => self.version = Some(version(&value(&meta, "version = 2")?)?),
                    "alias" => self.aliases.push(name(&value(&meta, "alias = \"Created\"")?)?),
                    "ignore_unknown_fields" if meta.input.peek(Token![=]) => {
                        return Err(meta.error("`ignore_unknown_fields` takes no value"));
                    }
                    "ignore_unknown_fields" => self.ignore_unknown_fields = true,
                    "tags" => self.tag_functions.push(value(&meta, "tags = Self::method")?),
                    "upcasters" => self.upcasters = Some(value(&meta, "upcasters = function")?),
                    "codec" => self.codec = Some(value(&meta, "codec = Protobuf")?),
                    "tag" => return Err(meta.error("`tag` goes on the field that holds its value")),
                    _ => {
                        return Err(meta.error(format!(
                            "unknown option `{option}`: expected `name`, `alias`, `version`, \
                             `ignore_unknown_fields`, `tags`, `upcasters` or `codec`"
                        )));
                    }
                }
                Ok(())
            })?;
        }
        Ok(self)
    }
}

/// An option's value. The error shows how one is written.
fn value<T: Parse>(meta: &ParseNestedMeta<'_>, example: &str) -> Result<T> {
    let value = meta.value().and_then(|value| value.parse());
    value.map_err(|_| meta.error(format!("write this like `{example}`")))
}

fn named<'a>(attributes: &'a [Attribute], name: &'a str) -> impl Iterator<Item = &'a Attribute> {
    attributes.iter().filter(move |attribute| attribute.path().is_ident(name))
}

fn name(literal: &LitStr) -> Result<String> {
    let name = literal.value();
    if name.is_empty() || name.contains(char::is_control) {
        return Err(Error::new_spanned(literal, "must not be empty or hold a control character"));
    }
    Ok(name)
}

fn version(literal: &LitInt) -> Result<u32> {
    match literal.base10_parse()? {
        0 => Err(Error::new_spanned(literal, "versions count from 1")),
        version => Ok(version),
    }
}

/// Stored data is a variant's fields alone, which needs serde's ordinary form of an enum.
fn refuse_serde(attributes: &[Attribute], options: &[&str]) -> Result<()> {
    for attribute in named(attributes, "serde") {
        for token in attribute.meta.require_list()?.tokens.clone() {
            if let TokenTree::Ident(option) = token
                && options.iter().any(|name| option == name)
            {
                let message = format!(
                    "`#[serde({option})]` cannot go with `#[derive(Event)]`, which stores each \
                     variant's fields under its type name"
                );
                return Err(Error::new(option.span(), message));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_cannot_be_stored_faithfully_is_refused_with_the_reason() {
        for (source, reason) in [
            (r#"enum E { A, #[event(name = "A")] B }"#, r#""A" is declared twice"#),
            (r#"enum E { A, #[event(alias = "A")] B }"#, r#""A" is declared twice"#),
            (r#"#[serde(tag = "type")] enum E { A }"#, "`#[serde(tag)]` cannot go"),
            ("enum E { #[serde(skip)] A, B }", "`#[serde(skip)]` cannot go"),
            ("#[event(version = 2)] enum E { A }", "go on each variant"),
            ("#[event(version = 0)] struct E;", "count from 1"),
            ("#[event(version = 1, version = 2)] struct E;", "given twice"),
            (r#"#[event(name = "")] struct E;"#, "must not be empty"),
            (r#"#[event(rename = "A")] struct E;"#, "expected `name`"),
            ("enum E { A(u8, u8) }", "name these fields"),
            ("enum E { A(#[event(tag)] u8) }", "has no name"),
            ("enum E {}", "needs a variant"),
            (r#"#[event(version = "2")] struct E;"#, "like `version = 2`"),
            ("#[event(name = Opened)] struct E;", r#"like `name = "Opened"`"#),
            (r#"#[event(upcasters = "old")] struct E;"#, "like `upcasters = function`"),
            ("#[event(ignore_unknown_fields = true)] struct E;", "takes no value"),
            ("#[event(tag)] struct E;", "goes on the field"),
            ("enum E { #[event(upcasters = old)] A }", "goes on the enum"),
            ("#[event(upcasters = old)] struct E<T>(T);", "cannot be generic"),
            ("#[event(codec = P)] enum E { A { a: u8 } }", "one message: `A(A)`"),
        ] {
            let error = super::read(&syn::parse_str(source).unwrap()).err().expect(source);
            assert!(error.to_string().contains(reason), "{source}: {error}");
        }
    }
}
