//! Writes the implementation of `DomainEvent`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{DeriveInput, ExprPath, Ident, spanned::Spanned};

use crate::declaration::Kind;

pub fn implementation(input: &DeriveInput, kinds: &[Kind]) -> TokenStream {
    let ident = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    let types = kinds.iter().map(event_type);
    let paths: Vec<_> = kinds.iter().map(path).collect();
    let indexes = 0..kinds.len();
    let tags = kinds.iter().flat_map(tags);
    let (encode, decode) = data(ident, kinds);
    let upcasters = kinds.first().and_then(|kind| kind.options.upcasters.as_ref()).map(upcasters);
    let personal = crate::personal::method(input).unwrap_or_else(syn::Error::into_compile_error);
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

            #personal

            fn to_data(&self) -> ::annal::Result<::annal::Payload> {
                #encode
            }

            #[inline]
            #[allow(unused_variables)]
            fn from_data(
                index: usize,
                data: &[u8],
                unknown: ::std::option::Option<&mut ::std::vec::Vec<::std::string::String>>,
            ) -> ::std::result::Result<Self, ::std::string::String> {
                #decode
            }

            #upcasters
        }
    }
}

/// The error, and an implementation that is never built. Without one, each use of the type would
/// add an error that asks for the derive.
pub fn refusal(input: &DeriveInput, error: syn::Error) -> TokenStream {
    let (ident, error) = (&input.ident, error.into_compile_error());
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    quote! {
        #error

        impl #parameters ::annal::DomainEvent for #ident #arguments #bounds {
            const TYPES: &'static [::annal::EventType] = &[];

            fn event_type(&self) -> &'static ::annal::EventType {
                ::std::unreachable!()
            }

            fn to_data(&self) -> ::annal::Result<::annal::Payload> {
                ::std::unreachable!()
            }

            fn from_data(
                _: usize,
                _: &[u8],
                _: ::std::option::Option<&mut ::std::vec::Vec<::std::string::String>>,
            ) -> ::std::result::Result<Self, ::std::string::String> {
                ::std::unreachable!()
            }
        }
    }
}

/// The bodies of `to_data` and `from_data`.
fn data(ident: &Ident, kinds: &[Kind]) -> (TokenStream, TokenStream) {
    let (json, other) = (quote!(::annal::__derive::json), quote!(::annal::__derive::codec));
    // A missing serde derive is then reported at the type's name.
    let this = quote_spanned!(ident.span()=> Self);
    if let [Kind { variant: None, is_unit, options, .. }] = kinds {
        return match &options.codec {
            Some(codec) => (
                quote!(#other::encode::<#codec, _>(self)),
                quote!(#other::decode::<#codec, _>(data, unknown)),
            ),
            None if *is_unit => (
                quote!(#json::encode(&#json::NoFields {})),
                quote!(#json::decode::<Option<#json::NoFields>>(data, unknown).map(|_| Self)),
            ),
            None => (quote!(#json::encode(self)), quote!(#json::decode::<#this>(data, unknown))),
        };
    }
    let (mut encode, mut decode) = (Vec::new(), Vec::new());
    for (index, kind) in kinds.iter().enumerate() {
        let (Some(codec), path) = (&kind.options.codec, path(kind)) else { continue };
        encode.push(quote!(#path(message) => #other::encode::<#codec, _>(message)));
        decode.push(quote!(#index => #other::decode::<#codec, _>(data, unknown).map(#path)));
    }
    if encode.len() < kinds.len() {
        encode.push(quote!(_ => #json::encode_variant(self)));
        decode.push(quote!(_ => #json::decode_variant::<#this>(data, unknown, index)));
    } else {
        decode.push(quote!(_ => Err(::std::format!("there is no variant {index}"))));
    }
    (quote!(match self { #(#encode,)* }), quote!(match index { #(#decode,)* }))
}

fn upcasters(function: &ExprPath) -> TokenStream {
    let upcasters = quote!(::annal::schema::Upcasters);
    let call = quote_spanned!(function.span()=> #function());
    quote! {
        #[inline]
        fn upcasters() -> ::std::option::Option<&'static #upcasters> {
            static BUILT: ::std::sync::OnceLock<#upcasters> = ::std::sync::OnceLock::new();
            ::std::option::Option::Some(BUILT.get_or_init(|| #upcasters::serving::<Self>(#call)))
        }
    }
}

fn path(kind: &Kind) -> TokenStream {
    kind.variant.as_ref().map_or(quote!(Self), |variant| quote!(Self::#variant))
}

fn event_type(kind: &Kind) -> TokenStream {
    let Kind { name, options, .. } = kind;
    let (aliases, ignores) = (&options.aliases, options.ignore_unknown_fields);
    let version = options.version.unwrap_or(1);
    let form = match kind {
        Kind { is_unit: true, .. } => quote!(Empty),
        Kind { variant: Some(_), .. } => quote!(Variant),
        Kind { variant: None, .. } => quote!(Whole),
    };
    let content_type = options.codec.as_ref().map(|codec| {
        let message = kind.variant.as_ref().and(kind.holds.as_ref());
        let message = message.map_or(quote!(Self), |message| quote!(#message));
        quote!(content_type: <#codec as ::annal::Codec<#message>>::CONTENT_TYPE,)
    });
    quote! {
        ::annal::EventType {
            aliases: &[#(#aliases),*],
            schema_version: #version,
            ignores_unknown_fields: #ignores,
            form: ::annal::__derive::json::Form::#form,
            #content_type
            ..::annal::EventType::named(#name)
        }
    }
}

fn tags(kind: &Kind) -> Vec<TokenStream> {
    let path = path(kind);
    let fields = kind.tagged.iter().map(|(member, prefix)| {
        // A field that cannot be displayed is then reported where it stands.
        let value = Ident::new("value", member.span());
        quote! {
            if let #path { #member: #value, .. } = self {
                tags.push(::std::format!("{}:{}", #prefix, #value));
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
