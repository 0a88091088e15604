"""The comparison with published figures, and the report. It reads only tables, and names no study."""
