//! Personal fields: where each is in the JSON, and whose it is.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Attribute, Data, DeriveInput, Error, Field, Fields, LitStr, Meta, Result, Token, ext::IdentExt,
    punctuated::Punctuated, spanned::Spanned,
};

/// The method `personal` of `DomainEvent`.
pub fn method(input: &DeriveInput) -> Result<TokenStream> {
    let mut marks = Vec::new();
    match &input.data {
        Data::Struct(data) => {
            let rule = serde_name(&input.attrs, "rename_all")?;
            marks.extend(of_fields(&quote!(Self), &data.fields, rule.as_deref())?);
        }
        Data::Enum(data) => {
            let usual_rule = serde_name(&input.attrs, "rename_all_fields")?;
            for variant in &data.variants {
                let rule = serde_name(&variant.attrs, "rename_all")?.or(usual_rule.clone());
                let ident = &variant.ident;
                marks.extend(of_fields(&quote!(Self::#ident), &variant.fields, rule.as_deref())?);
            }
        }
        Data::Union(_) => {}
    }
    if marks.is_empty() {
        return Ok(TokenStream::new());
    }
    Ok(quote! {
        #[allow(irrefutable_let_patterns, unused_variables, clippy::useless_format)]
        fn personal(
            &self,
            __stream: &str,
        ) -> ::std::vec::Vec<(::std::string::String, ::std::string::String)> {
            let mut __marks = ::std::vec::Vec::new();
            #(#marks)*
            __marks
        }
    })
}

fn of_fields(path: &TokenStream, fields: &Fields, rule: Option<&str>) -> Result<Vec<TokenStream>> {
    let names: Vec<_> = fields.iter().filter_map(|field| field.ident.as_ref()).collect();
    let mut marks = Vec::new();
    for field in fields {
        let Some(subject) = subject(field)? else { continue };
        let Some(ident) = &field.ident else {
            return Err(Error::new_spanned(field, "a personal field needs a name"));
        };
        let name = match serde_name(&field.attrs, "rename")? {
            Some(name) => name,
            None => renamed(&ident.unraw().to_string(), rule),
        };
        let pointer = format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        let is_known =
            quote_spanned!(field.ty.span()=> ::annal::__derive::PersonalValue::is_known(#ident));
        marks.push(quote! {
            if let #path { #(#names),* } = self {
                if #is_known {
                    __marks.push((::std::string::String::from(#pointer), #subject));
                }
            }
        });
    }
    Ok(marks)
}

/// The code that names a field's subject, if it is personal.
fn subject(field: &Field) -> Result<Option<TokenStream>> {
    let options = options(&field.attrs, "event")?;
    let Some(option) = options.iter().find(|option| option.path().is_ident("personal")) else {
        let is_personal = |token| matches!(token, TokenTree::Ident(name) if name == "Personal");
        if field.ty.to_token_stream().into_iter().any(is_personal) && field.ident.is_some() {
            let message = "say whose this is, with `#[event(personal = \"customer-{id}\")]`";
            return Err(Error::new_spanned(&field.ty, message));
        }
        return Ok(None);
    };
    if options.iter().any(|option| option.path().is_ident("tag")) {
        return Err(Error::new_spanned(option, "a tag is never erased, so it cannot be personal"));
    }
    Ok(Some(match option {
        Meta::Path(_) => quote!(::std::string::String::from(__stream)),
        other => {
            let template = text(other)?;
            quote!(::std::format!(#template))
        }
    }))
}

fn options(attributes: &[Attribute], name: &str) -> Result<Vec<Meta>> {
    let mut options = Vec::new();
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident(name)) {
        options.extend(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    Ok(options)
}

fn text(option: &Meta) -> Result<LitStr> {
    syn::parse2(option.require_name_value()?.value.to_token_stream())
}

/// What `#[serde(NAME = "…")]` or `#[serde(NAME(serialize = "…"))]` says.
fn serde_name(attributes: &[Attribute], name: &str) -> Result<Option<String>> {
    let found = options(attributes, "serde")?.into_iter().find(|it| it.path().is_ident(name));
    let found = match found {
        Some(Meta::List(list)) => {
            let sides = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?;
            sides.into_iter().find(|side| side.path().is_ident("serialize"))
        }
        other => other,
    };
    found.map(|option| Ok(text(&option)?.value())).transpose()
}

/// A field's name under one of serde's `rename_all` rules.
fn renamed(name: &str, rule: Option<&str>) -> String {
    let with_first = |word: &str, change: fn(&char) -> char| -> String {
        let mut letters = word.chars();
        letters.next().iter().map(change).chain(letters).collect()
    };
    let pascal = || -> String {
        name.split('_').map(|word| with_first(word, char::to_ascii_uppercase)).collect()
    };
    match rule.unwrap_or_default() {
        "UPPERCASE" | "SCREAMING_SNAKE_CASE" => name.to_ascii_uppercase(),
        "PascalCase" => pascal(),
        "camelCase" => with_first(&pascal(), char::to_ascii_lowercase),
        "kebab-case" => name.replace('_', "-"),
        "SCREAMING-KEBAB-CASE" => name.to_ascii_uppercase().replace('_', "-"),
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_would_leave_a_value_in_the_clear_is_refused_with_the_reason() {
        for (source, reason) in [
            ("struct E { name: Option<Personal<String>> }", "say whose this is"),
            ("struct E { #[event(personal, tag)] name: Personal<String> }", "never erased"),
            ("enum E { A(#[event(personal)] Personal<String>) }", "needs a name"),
        ] {
            let error = super::method(&syn::parse_str(source).unwrap()).expect_err(source);
            assert!(error.to_string().contains(reason), "{source}: {error}");
        }
    }
}
