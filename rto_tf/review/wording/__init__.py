"""Each result in words, as facts and tables. terminal.py and the report write them out."""

from rto_tf.review.wording.changes import method_of as method_of
from rto_tf.review.wording.common import name_of as name_of
