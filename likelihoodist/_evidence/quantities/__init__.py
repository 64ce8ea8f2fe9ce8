"""What users ask of one regression besides its parameters: functions, means and effects."""
