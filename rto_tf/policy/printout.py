"""The former home of `listing_order`."""

from rto_tf.policy.wording import listing_order as listing_order
