//! The list of cases.

/// Makes a module `conformance` with one test for each case of the suite.
///
/// The argument gives a new [`Harness`](crate::conformance::Harness). It is evaluated inside each
/// test, so it may `.await`. The calling crate needs `tokio`.
#[macro_export]
macro_rules! conformance_suite {
    (@ $harness:expr; $($area:ident { $($case:ident)* })*) => {
        mod conformance {
            use super::*;
            $($(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                async fn $case() {
                    $crate::conformance::run($harness, $crate::conformance::cases::$area::$case).await;
                }
            )*)*
        }
    };
    ($harness:expr) => {
        $crate::conformance_suite! { @ $harness;
            appends {
                a_new_store_is_empty
                positions_and_versions_count_from_one_with_no_gaps
                a_version_conflict_names_the_stream_and_both_versions
                a_query_conflict_names_the_first_match_above_its_position
                the_first_condition_that_fails_is_the_one_reported
                a_history_condition_needs_the_position_with_its_mark
                an_append_with_no_events_only_checks
                each_append_of_a_chain_sees_those_before_it
                a_chain_ends_at_a_duplicate_or_an_invalid_append
                no_append_comes_between_those_of_a_chain
                racing_writers_with_no_expectation_all_succeed
                one_of_the_writers_that_expect_the_same_version_succeeds
                a_condition_sees_appends_that_are_committed_with_it
                racing_retries_of_one_request_store_it_once
                a_cancelled_append_is_stored_whole_or_not_at_all
                recorded_times_follow_the_clock_but_never_go_back
                random_requests_get_the_models_answers
            }
            cells {
                a_cell_holds_any_bytes_in_its_own_table
                a_failed_guard_changes_no_cell
                guards_see_the_cells_as_they_were_before_the_write
                durable_cells_last_and_never_repeat_a_revision
                one_of_the_writers_that_race_for_a_cell_gets_it
                cells_are_listed_by_prefix_in_byte_order
                a_cell_at_the_limits_is_kept_and_one_beyond_refused
                leases_are_timed_by_the_backends_clock
            }
            data {
                every_field_comes_back
                numbers_keep_their_digits
                any_text_survives_in_values_and_keys
                key_order_and_spacing_survive
                any_bytes_are_stored_with_whether_they_are_json
                names_are_compared_byte_for_byte
                a_category_is_not_a_prefix_or_a_pattern
            }
            following {
                a_wait_ends_once_the_head_is_above_its_position
                an_acknowledged_event_is_read_at_once
                a_slow_append_never_appears_behind_a_follower
                a_follower_resumes_from_every_checkpoint_beside_writers
                a_paused_follower_holds_no_writer_up_and_catches_up_in_pages
                a_filtered_follower_reaches_the_head_past_what_does_not_match
                closing_ends_waits_and_refuses_writes
                closing_beside_writers_keeps_exactly_what_was_acknowledged
            }
            keys {
                a_key_is_made_once_and_lasts_apart_from_the_cells
                writers_that_race_to_make_a_key_all_get_the_same
                a_destroyed_key_leaves_a_tombstone_and_a_request_to_record_it
                putting_an_older_set_brings_no_destroyed_key_back
                no_key_is_made_under_a_master_key_that_was_replaced
            }
            limits {
                long_appends_are_stored_whole_and_in_order
                events_at_the_size_limit_are_read_back_and_larger_refused
                the_longest_names_and_queries_work
                a_bad_name_is_refused_by_its_field
                malformed_events_and_reads_are_refused
            }
            reads {
                an_item_needs_any_of_its_types_and_all_of_its_tags
                a_subject_finds_each_of_its_events_once
                annals_own_streams_match_only_when_asked_for
                a_range_leaves_out_both_its_ends_in_either_direction
                a_read_can_start_at_its_nth_match
                a_page_says_how_far_it_looked_and_whether_more_match
                pages_are_bounded_and_end_between_appends
                a_read_from_another_history_is_refused
                names_are_listed_in_byte_order_with_their_counts
            }
            replication {
                a_copy_answers_as_its_original_does
                replicated_keys_ids_and_redactions_hold
                a_replica_must_begin_at_the_head
                a_replica_that_does_not_follow_on_adds_nothing
                a_log_from_the_future_keeps_its_times_in_order
            }
            retries {
                a_retry_under_its_key_gets_the_first_receipt
                a_key_with_another_request_is_an_error
                a_refusal_does_not_use_up_a_key_or_an_id
                the_fingerprint_alone_says_whether_a_request_is_the_same
                a_retry_may_differ_in_its_personal_values
                an_id_is_stored_once_in_each_stream
                an_id_with_another_request_is_an_error_that_names_it
                ids_repeat_when_the_append_allows_it
                the_key_is_looked_at_before_the_ids
                generated_ids_are_distinct_and_lasting
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use std::fs;

    /// The compiler does not miss a public function that nothing calls.
    #[test]
    fn every_case_is_listed() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/conformance/cases");
        for file in fs::read_dir(folder).unwrap() {
            let source = fs::read_to_string(file.unwrap().path()).unwrap();
            for rest in source.split("pub async fn ").skip(1) {
                let name = rest.split('(').next().unwrap();
                assert!(include_str!("suite.rs").contains(name), "{name} is never run");
            }
        }
    }
}
