"""The Keras side: `RTOLayer`, its SGD step, and the model that appends it to another."""
