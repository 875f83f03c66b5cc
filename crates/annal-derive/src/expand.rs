//! Writes the implementation of `DomainEvent`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

use crate::declaration::Kind;

pub fn implementation(input: &DeriveInput, kinds: &[Kind]) -> TokenStream {
    let ident = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let types = kinds.iter().map(event_type);
    let paths: Vec<_> = kinds.iter().map(path).collect();
    let indexes = 0..kinds.len();
    let tags = kinds.iter().flat_map(tags);
    let json = quote!(::annal::__json);
    let (encode, decode) = match kinds {
        [Kind { variant: None, is_unit: true, .. }] => (
            quote!(#json::encode(&#json::NoFields {})),
            quote!(#json::decode::<Option<#json::NoFields>>(data, kind).map(|_| Self)),
        ),
        [Kind { variant: None, .. }] => {
            (quote!(#json::encode(self)), quote!(#json::decode(data, kind)))
        }
        _ => {
            (quote!(#json::encode_variant(self)), quote!(#json::decode_variant(data, kind, index)))
        }
    };
    quote! {
        #[automatically_derived]
        impl #parameters ::annal::DomainEvent for #ident #arguments #bounds {
            const TYPES: &'static [::annal::EventType] = &[#(#types),*];

            fn event_type(&self) -> &'static ::annal::EventType {
                match self {
                    #(#paths { .. } => const { &<Self as ::annal::DomainEvent>::TYPES[#indexes] },)*
                }
            }

            #[allow(irrefutable_let_patterns, unused_mut)]
            fn tags(&self) -> ::std::vec::Vec<::std::string::String> {
                let mut tags = ::std::vec::Vec::new();
                #(#tags)*
                tags
            }

            fn to_data(&self) -> ::annal::Result<::annal::Payload> {
                #encode
            }

            #[inline]
            #[allow(unused_variables)]
            fn from_data(
                index: usize,
                kind: &::annal::EventType,
                data: &[u8],
            ) -> ::std::result::Result<Self, ::std::string::String> {
                #decode
            }
        }
    }
}

fn path(kind: &Kind) -> TokenStream {
    kind.variant.as_ref().map_or(quote!(Self), |variant| quote!(Self::#variant))
}

fn event_type(Kind { name, options, .. }: &Kind) -> TokenStream {
    let (aliases, ignores) = (&options.aliases, options.ignore_unknown_fields);
    let version = options.version.unwrap_or(1);
    quote! {
        ::annal::EventType {
            aliases: &[#(#aliases),*],
            schema_version: #version,
            ignores_unknown_fields: #ignores,
            ..::annal::EventType::named(#name)
        }
    }
}

fn tags(kind: &Kind) -> Vec<TokenStream> {
    let path = path(kind);
    let fields = kind.tagged.iter().map(|(member, prefix)| {
        quote! {
            if let #path { #member: value, .. } = self {
                tags.push(::std::format!("{}:{}", #prefix, value));
            }
        }
    });
    let functions = kind.options.tag_functions.iter().map(|function| {
        quote! {
            if let #path { .. } = self {
                let more = ::std::iter::IntoIterator::into_iter(#function(self));
                tags.extend(more.map(::std::convert::Into::<::std::string::String>::into));
            }
        }
    });
    fields.chain(functions).collect()
}
