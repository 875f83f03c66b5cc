use annal_core::{
    Backend,
    conformance::{Model, Workload},
};

use crate::support::{reader, writer};

#[tokio::test(flavor = "multi_thread")]
async fn the_writer_and_a_reader_beside_it_agree_with_the_model_across_reopenings() {
    for seed in 0..3 {
        println!("seed {seed}");
        let folder = tempfile::tempdir().unwrap();
        let (mut model, mut workload) = (Model::default(), Workload::new(seed).largest_bytes(3000));
        drop(writer(folder.path()).await.unwrap());
        let beside = reader(folder.path()).await.unwrap();
        for _ in 0..5 {
            let store = writer(folder.path()).await.unwrap();
            model.check_reads(&store, &mut workload, 10).await;
            for _ in 0..6 {
                model.check_steps(&store, &mut workload, 8).await;
                model.check_reads(&beside, &mut workload, 3).await;
            }
            let report = store.verify().await.unwrap();
            assert_eq!(
                (report.events, report.damage, report.notices),
                (model.head().position, vec![], vec![])
            );
        }
        assert!(model.head().position > 200, "too few events to fill several runs");
    }
}
