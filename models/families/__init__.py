"""The families of networks that published configs describe."""
