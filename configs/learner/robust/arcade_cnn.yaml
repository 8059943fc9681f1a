priority: 0.95
output_penalty: 0.3
