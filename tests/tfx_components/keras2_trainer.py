"""Transform and Trainer code in the style of TFX's own examples: Keras 2, with a `tft_layer`."""

import tensorflow as tf
import tensorflow_transform as tft
import tf_keras
from tfx_bsl.public import tfxio


def preprocessing_fn(raw):
    race = tft.compute_and_apply_vocabulary(raw["race"])
    vector = tf.concat([tft.scale_to_z_score(raw["x"]), tf.cast(race, tf.float32)], axis=1)
    return {"vector": vector, "label_xf": raw["label"]}


def run_fn(args):
    transform = tft.TFTransformOutput(args.transform_graph_path)
    batches = args.data_accessor.tf_dataset_factory(
        args.train_files,
        tfxio.TensorFlowDatasetOptions(batch_size=64, label_key="label_xf", shuffle_seed=0),
        transform.transformed_metadata.schema,
    )
    tf_keras.utils.set_random_seed(0)
    vector = tf_keras.Input([2], name="vector")
    model = tf_keras.Model({"vector": vector}, tf_keras.layers.Dense(1, "sigmoid")(vector))
    model.compile(tf_keras.optimizers.SGD(0.5), "binary_crossentropy")
    model.fit(batches, steps_per_epoch=args.train_steps, verbose=0)
    model.tft_layer = transform.transform_features_layer()
    spec = [tf.TensorSpec([None], tf.string, name="examples")]

    @tf.function(input_signature=spec)
    def transform_features(examples):
        return model.tft_layer(tf.io.parse_example(examples, transform.raw_feature_spec()))

    @tf.function(input_signature=spec)
    def serve(examples):
        features = {name: transform.raw_feature_spec()[name] for name in ("x", "race")}
        transformed = model.tft_layer(tf.io.parse_example(examples, features))
        return {"outputs": model({"vector": transformed["vector"]})}

    signatures = {"serving_default": serve, "transform_features": transform_features}
    model.save(args.serving_model_dir, save_format="tf", signatures=signatures)
