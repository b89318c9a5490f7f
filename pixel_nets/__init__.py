"""The segmentation networks: how they learn from masks, and how they mask new scenes."""
