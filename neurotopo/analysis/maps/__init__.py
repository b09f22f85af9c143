"""The maps of one sheet or hemisphere: tuning, pinwheels, patches, smoothness, and their nulls."""
