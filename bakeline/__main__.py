from bakeline.scripts.main import run

run()
